"""A grammar's expressions. They are shared between rules, so they compare by identity."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby

from puna.errors import InputError

LONGEST_SEQUENCE = 1_000_000
# llguidance compiles by recursion, and overflowing its stack would end the process.
_LONGEST_CHAIN = 5000

# First and last code points.
Span = tuple[int, int]
# llama.cpp never allows NUL, and UTF-8 has no surrogates.
_CHARACTERS = ((1, 0xD7FF), (0xE000, 0x10FFFF))


class Node:
    def __init__(self, *parts: "Node") -> None:
        self.parts = parts
        self.depth: int = 1 + max((part.depth for part in parts), default=0)
        # The longest sequence in it, with rules written out. Compiling takes time in the square of the
        # optional parts in a row, so only a character counts as one.
        self.length: int = max([100, *(part.length for part in parts)])
        # Whether a regular expression can say it.
        self.is_regular: bool = all(part.is_regular for part in parts)
        # What the parser would see of it.
        self.size: int = 1 if self.is_regular else 1 + sum(part.size for part in parts)


class Characters(Node):
    """Any one character of these spans."""

    def __init__(self, spans: list[Span]) -> None:
        super().__init__()
        self.spans, self.length = spans, 1


class Token(Node):
    """A token rule, as it was written."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text, self.is_regular = text, False


class Reference(Node):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.is_regular = name, False


class Sequence(Node):
    def __init__(self, *parts: Node) -> None:
        super().__init__(*parts)
        self.length = sum(part.length for part in parts)


class Choice(Node):
    pass


class Repeat(Node):
    def __init__(self, part: Node, least: int, most: int | None) -> None:
        super().__init__(part)
        self.least, self.most = least, most


Rules = dict[str, Node]

# llguidance cannot lex a terminal that matches only the empty text. The functions below see to it that
# no other node than these two is that, or matches nothing.
EMPTY, NOTHING = Sequence(), Characters([])


def characters(spans: Iterable[Span], *, negated: bool = False) -> Node:
    ordered = sorted((first, last) for first, last in spans if first <= last)
    cut = [
        (max(first, least), min(last, most))
        for first, last in (_gaps(ordered) if negated else ordered)
        for least, most in _CHARACTERS
    ]
    kept = [(first, last) for first, last in cut if first <= last]
    return Characters(kept) if kept else NOTHING


@lru_cache(maxsize=4096)
def character(code: int) -> Node:
    return characters([(code, code)])


def sequence(parts: list[Node]) -> Node:
    """Regular neighbours are put together, since they may become one terminal."""
    parts = [part for part in parts if part is not EMPTY]
    if not parts or NOTHING in parts:
        return NOTHING if parts else EMPTY
    runs = [(is_regular, list(run)) for is_regular, run in groupby(parts, lambda part: part.is_regular)]
    if len(runs) > 1:
        parts = [part for is_regular, run in runs for part in ([sequence(run)] if is_regular else run)]
    return parts[0] if len(parts) == 1 else Sequence(*parts)


def choice(parts: list[Node]) -> Node:
    parts = [part for part in dict.fromkeys(parts) if part is not NOTHING] or [NOTHING]
    regular = [part for part in parts if part.is_regular]
    if 1 < len(regular) < len(parts):
        parts = [Choice(*regular), *(part for part in parts if not part.is_regular)]
    return parts[0] if len(parts) == 1 else Choice(*parts)


def repeat(part: Node, least: int, most: int | None) -> Node:
    if most == 0 or part is EMPTY or (part is NOTHING and least == 0):
        return EMPTY
    return NOTHING if part is NOTHING else Repeat(part, least, most)


def check_chain(length: int) -> None:
    if length > _LONGEST_CHAIN:
        raise InputError(f"grammar has a chain of more than {_LONGEST_CHAIN:,} rules and groups")


def _gaps(spans: list[Span]) -> list[Span]:
    gaps, start = [], 0
    for first, last in spans:
        gaps.append((start, first - 1))
        start = max(start, last + 1)
    return [*gaps, (start, 0x10FFFF)]
