"""Putting rules in the place of their names, so that all that is regular can be seen to be."""

from functools import cache

from puna.errors import InputError
from puna.grammar.gbnf.nodes import (
    DEEPEST_GRAMMAR,
    EMPTY,
    LONGEST_SEQUENCE,
    Choice,
    Node,
    Reference,
    Repeat,
    Rules,
    Sequence,
    choice,
    repeat,
    sequence,
)

# A small rule is inlined even if it is not regular, which shows a tail call that goes through it.
_LARGEST_INLINED = 16


def inline_rules(written: Rules) -> Rules:
    """The rules that `root` needs. None that is regular is still referred to by name."""
    rules: Rules = {}
    stand_ins: dict[str, Node] = {}

    def inline(node: Node, within: str, depth: int) -> Node:
        if depth > DEEPEST_GRAMMAR:
            raise _too_deep(within)
        if node.is_regular:
            return node
        if isinstance(node, Reference):
            return stand_ins[node.name] if node.name in stand_ins else define(node, depth)
        parts = [inline(part, within, depth + 1) for part in node.parts]
        if isinstance(node, Repeat):
            return repeat(parts[0], node.least, node.most)
        return sequence(parts) if isinstance(node, Sequence) else choice(parts) if parts else node

    def define(reference: Reference, depth: int) -> Node:
        name = reference.name
        stand_ins[name] = reference
        body = inline(written[name], name, depth + 1)
        if body.depth > DEEPEST_GRAMMAR:
            raise _too_deep(name)
        if body.length > LONGEST_SEQUENCE:
            raise InputError(f"grammar, rule {name!r}: too long once the rules that it uses are written out")
        rules[name] = body = _without_tail_calls(body, reference)
        if body.size <= _LARGEST_INLINED:
            stand_ins[name] = body
        return stand_ins[name]

    define(Reference("root"), 0)
    return rules


def _too_deep(name: str) -> InputError:
    return InputError(
        f"grammar, rule {name!r}: rules and groups nest more than {DEEPEST_GRAMMAR} levels deep"
    )


def _without_tail_calls(body: Node, rule: Reference) -> Node:
    """`a ::= x a | y` is `x* y`. GBNF often loops so, and an Earley parser slows with each such turn."""

    @cache
    def divide(node: Node) -> tuple[list[Node], list[Node]]:
        """The ways through that end in the rule, less that end, and the other ways."""
        if node is rule:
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
    return sequence([repeat(choice(loops), 0, None), choice(exits)]) if loops and exits else body
