"""Putting rules in the place of their names, so that all that is regular can be seen to be."""

from collections.abc import Iterator
from functools import cache

from puna.errors import InputError
from puna.grammar.gbnf.nodes import (
    EMPTY,
    LONGEST_SEQUENCE,
    Choice,
    Node,
    Reference,
    Repeat,
    Rules,
    Sequence,
    check_chain,
    choice,
    repeat,
    sequence,
)

# A small rule is inlined even if it is not regular, which shows a tail call that goes through it.
_LARGEST_INLINED = 16
# Later steps recurse through what is inlined.
_DEEPEST_INLINED = 100


def inline_rules(written: Rules) -> Rules:
    """The rules that `root` needs."""
    rules: Rules = {}
    inlined: Rules = {}

    def inline(node: Node) -> Node:
        if isinstance(node, Reference):
            return inlined.get(node.name, node)
        if node.is_regular or not node.parts:
            return node
        parts = list(map(inline, node.parts))
        if isinstance(node, Repeat):
            return _loop(parts[0], node.least, node.most)
        return sequence(parts) if isinstance(node, Sequence) else choice(parts)

    for name in _callees_first(written):
        rules[name] = body = _without_tail_calls(inline(written[name]), name)
        if body.length > LONGEST_SEQUENCE:
            raise InputError(f"grammar, rule {name!r}: too long once the rules that it uses are written out")
        if body.size <= _LARGEST_INLINED and body.depth <= _DEEPEST_INLINED:
            inlined[name] = body
    return rules


def _callees_first(written: Rules) -> Iterator[str]:
    seen, path = {"root"}, [("root", _callees(written["root"]))]
    while path:
        if name := next((each for each in path[-1][1] if each not in seen), None):
            seen.add(name)
            path.append((name, _callees(written[name])))
            check_chain(len(path))
        else:
            yield path.pop()[0]


def _callees(node: Node) -> Iterator[str]:
    if isinstance(node, Reference):
        yield node.name
    elif not node.is_regular:
        for part in node.parts:
            yield from _callees(part)


def _loop(body: Node, least: int, most: int | None) -> Node:
    """`(a | b)*` is `a* (b a*)*`, in which a run of a regular `a` can be one terminal."""
    regular = [part for part in body.parts if part.is_regular]
    is_mixed = isinstance(body, Choice) and regular and not body.is_regular
    if not is_mixed or least > 1 or most is not None or body.depth > _DEEPEST_INLINED:
        return repeat(body, least, most)
    run, others = (
        repeat(choice(regular), 0, None),
        choice([part for part in body.parts if not part.is_regular]),
    )
    mixed = sequence([run, repeat(sequence([others, run]), least, None)])
    return choice([repeat(choice(regular), 1, None), mixed]) if least else mixed


def _without_tail_calls(body: Node, name: str) -> Node:
    """`a ::= x a | y` is `x* y`. GBNF often loops so, and an Earley parser slows with each such turn."""

    @cache
    def divide(node: Node) -> tuple[list[Node], list[Node]]:
        """The ways through that end in the rule, less that end, and the other ways."""
        if isinstance(node, Reference) and node.name == name:
            return [EMPTY], []
        if node.is_regular:
            return [], [node]
        if isinstance(node, Sequence):
            *before, last = node.parts
            loops, exits = ([sequence([*before, choice(ways)])] if ways else [] for ways in divide(last))
        elif isinstance(node, Choice):
            halves = [divide(part) for part in node.parts]
            loops, exits = ([choice(half[side]) for half in halves if half[side]] for side in (0, 1))
        elif isinstance(node, Repeat) and (node.least, node.most) == (0, 1):
            loops, exits = divide(node.parts[0])
            exits = [*exits, EMPTY]
        else:
            loops = []
        return (loops, exits) if loops else ([], [node])

    loops, exits = divide(body)
    return sequence([_loop(choice(loops), 0, None), choice(exits)]) if loops and exits else body
