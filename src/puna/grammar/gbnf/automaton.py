"""A finite automaton that accepts all that a grammar does, and knows where its terminals end.

It also accepts more, which can only make terminals seem less safe than they are: a rule returns to any of
its callers, a large count is no bound, and a character is known only by its first byte.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from puna.grammar.gbnf.nodes import Characters, Choice, Node, Reference, Repeat, Rules, Sequence

_LARGEST_EXACT_COUNT = 4
# No character starts with this byte.
_A_TOKEN = frozenset([0xFF])


class OutOfBudgetError(Exception):
    pass


class Budget:
    """Counts steps and not time, so that a grammar has one translation."""

    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise OutOfBudgetError


class Automaton:
    def __init__(self, rules: Rules, is_terminal: Callable[[Node], bool], budget: Budget) -> None:
        self._is_terminal, self._budget = is_terminal, budget
        self._jumps: list[list[int]] = []
        # A state in here takes a character or a token, and leads to the next state.
        self._takes: dict[int, Node] = {}
        # The terminal of each such next state.
        self.owners: dict[int, Node] = {}
        self.start = self._state()
        self.terminal_ends = {self.start}

        # Each rule's entry and exit.
        self._rules: dict[str, tuple[int, int]] = {}
        self._called: list[str] = []
        self._add(Reference("root"), self.start, None)
        for name in self._called:
            entry, exit = self._rules[name]
            self._jumps[self._add(rules[name], entry, None)].append(exit)
        leaves = set(self._takes.values())
        budget.spend(32 * len(leaves))
        self._bytes = _telling_bytes(leaves)

    def step(self, states: Iterable[int]) -> dict[int, frozenset[int]]:
        """The states to which each byte leads from these."""
        targets = defaultdict(list)
        for state in self._takes.keys() & states:
            taken = self._bytes[self._takes[state]]
            self._budget.spend(1 + len(taken) // 8)
            for byte in taken:
                targets[byte].append(state + 1)
        return {byte: frozenset(each) for byte, each in targets.items()}

    def reach(self, states: Iterable[int], *, leave_terminals: bool) -> set[int]:
        """These states, and those that follow without a character."""
        pending = list(states)
        reached = set(pending)
        for state in pending:
            if leave_terminals or state not in self.terminal_ends:
                pending += [each for each in self._jumps[state] if each not in reached]
                reached.update(self._jumps[state])
        self._budget.spend(len(pending))
        return reached

    def _state(self, *after: int) -> int:
        self._budget.spend(1)
        self._jumps.append([])
        for state in after:
            self._jumps[state].append(len(self._jumps) - 1)
        return len(self._jumps) - 1

    def _add(self, node: Node, state: int, terminal: Node | None) -> int:
        """Lay the node out after `state`, as part of `terminal` if in one, and give the state at its end."""
        if isinstance(node, Reference):
            if node.name not in self._rules:
                self._rules[node.name] = self._state(), self._state()
                self._called.append(node.name)
            entry, exit = self._rules[node.name]
            self._jumps[state].append(entry)
            return self._state(exit)
        if terminal is None and (self._is_terminal(node) or not node.parts):
            end = self._state(self._add(node, state, node))
            self.terminal_ends.add(end)
            return end
        if isinstance(node, Sequence):
            for part in node.parts:
                state = self._add(part, state, terminal)
            return state
        if isinstance(node, Choice):
            return self._state(*[self._add(part, state, terminal) for part in node.parts])
        if isinstance(node, Repeat):
            return self._add_repeat(node, state, terminal)
        source, target = self._state(state), self._state()
        self._takes[source] = node
        self.owners[target] = terminal or node
        return target

    def _add_repeat(self, node: Repeat, state: int, terminal: Node | None) -> int:
        if node.most is not None and node.most <= _LARGEST_EXACT_COUNT:
            ends = [state]
            for _ in range(node.most):
                ends.append(self._add(node.parts[0], ends[-1], terminal))
            return self._state(*ends[node.least :])
        again = self._state(state)
        end = self._add(node.parts[0], again, terminal)
        self._jumps[end].append(again)
        return self._state(end if node.least else again)


def _telling_bytes(leaves: set[Node]) -> dict[Node, frozenset[int]]:
    """Each one's first bytes, where a single byte stands for all that no leaf tells apart."""
    first_bytes = {leaf: _first_bytes(leaf) for leaf in leaves}
    distinct = set(first_bytes.values())
    telling = frozenset({tuple(byte in each for each in distinct): byte for byte in range(256)}.values())
    return {leaf: each & telling for leaf, each in first_bytes.items()}


def _first_bytes(leaf: Node) -> frozenset[int]:
    if not isinstance(leaf, Characters):
        return _A_TOKEN
    ends = [(chr(first).encode()[0], chr(last).encode()[0]) for first, last in leaf.spans]
    return frozenset(byte for first, last in ends for byte in range(first, last + 1))
