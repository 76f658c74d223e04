"""Strings that remember which of their characters the template wrote.

Trust has to be handed on: a plain `str` has none. So an operation that knows nothing of origins can turn
the template's control token into text, but never a user's text into a control token.
"""

import re
from typing import Self, SupportsIndex

_OWN, _FOREIGN = b"\1", b"\0"


class Marked(str):
    """A string with one mark for each character."""

    __slots__ = ("marks",)
    marks: bytes

    def __new__(cls, text: str, marks: bytes) -> Self:
        self = super().__new__(cls, text)
        self.marks = marks
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self.plain(),)  # A formatter's prompt may be copied or stored. That hands on no trust.

    def __str__(self) -> str:
        return self  # Jinja calls `str` on all that it prints.

    def __getitem__(self, key: SupportsIndex | slice) -> "Marked":
        text, marks = super().__getitem__(key), self.marks[key]
        return Marked(text, marks if isinstance(marks, bytes) else bytes([marks]))

    def plain(self) -> str:
        return super().__str__()

    def is_own(self, start: int = 0, end: int | None = None) -> bool:
        return self.marks.find(_FOREIGN, start, end) < 0


def own(text: str) -> Marked:
    return Marked(text, _OWN * len(text))


def marks_of(text: str) -> bytes:
    return text.marks if isinstance(text, Marked) else _FOREIGN * len(text)


def joined(parts: list[str]) -> Marked:
    return Marked("".join(parts), b"".join(map(marks_of, parts)))


def owning(text: str, tags: list[str]) -> str:
    """The text, with each of these tags in it made the template's own."""
    spans = [found.span() for tag in tags for found in re.finditer(re.escape(tag), text)]
    if not spans:
        return text
    marks = bytearray(marks_of(text))
    for start, end in spans:
        marks[start:end] = _OWN * (end - start)
    return Marked(text, bytes(marks))


def is_harmless(value: object) -> bool:
    """Whether text made from this value alone is the template's own. Numbers carry nobody's words."""
    return value.is_own() if isinstance(value, Marked) else value is None or isinstance(value, int | float)
