"""Choosing terminals that a greedy lexer cannot misread.

llguidance runs all the terminals that may come next side by side, and ends them only at a byte that none
can take. So it loses a parse wherever one terminal may end before a byte with which one may also go on.
Splitting the one that goes on cures that, at worst into single characters, which never go on.
"""

from collections.abc import Callable
from functools import cache

from puna.grammar.gbnf.automaton import Automaton, Budget, OutOfBudgetError
from puna.grammar.gbnf.nodes import Characters, Node, Rules

# About a second's work.
_STEPS = 1_500_000


def choose_terminals(rules: Rules) -> Callable[[Node], bool]:
    """Which nodes the parser may leave whole to the lexer."""
    split: set[Node] = set()

    def is_terminal(node: Node) -> bool:
        return node.is_regular and node not in split

    if rules["root"].is_regular:
        return is_terminal
    budget = Budget(_STEPS)
    try:
        while greedy := _too_greedy(Automaton(rules, is_terminal, budget)):
            split |= greedy
    except OutOfBudgetError:
        return lambda node: isinstance(node, Characters)
    return is_terminal


def _too_greedy(automaton: Automaton) -> set[Node]:
    """Follow every text at once, as sets of states, and note the terminals that go on where one may end."""
    greedy: set[Node] = set()

    @cache
    def after(ends: frozenset[int]) -> dict[int, frozenset[int]]:
        return automaton.step(automaton.reach(ends, leave_terminals=True))

    pending = [frozenset([automaton.start])]
    seen = set(pending)
    while pending:
        inside = automaton.reach(pending.pop(), leave_terminals=False)
        going_on = automaton.step(inside)
        starting = after(frozenset(inside & automaton.terminal_ends))
        for byte in going_on.keys() & starting.keys():
            greedy.update(automaton.owners[state] for state in going_on[byte])
        following = {*going_on.values(), *starting.values()} - seen
        seen |= following
        pending += following
    return greedy
