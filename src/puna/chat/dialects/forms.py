"""A form is a dialect's markup by example. It is matched, constrained and written from that one text.

`$name`, `$id` and `$number` stand for what varies. Where a form has whitespace, a reply may have any or none.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import regex  # type: ignore[import-untyped]

from puna.chat.origin import joined, own
from puna.chat.rules import Lexical, Rules
from puna.grammar import literal
from puna.options.chat import TOOL_NAME

_SPACE = r"[ \t\n]{0,8}"
# What each blank matches, and how it is written.
_BLANKS = {"$id": ("[A-Za-z0-9]{9}", "000000000"), "$number": ("[0-9]{1,6}", "0")}


def _pieces(form: str) -> Iterator[str]:
    return filter(None, re.split(r"(\$[a-z]+|\s+)", form))


@cache
def pattern(forms: tuple[str, ...]) -> Any:
    """Matches any of the forms, with the tool's name in the group `name`."""

    def matching(piece: str) -> str:
        if piece == "$name":
            return f"(?P<name>{TOOL_NAME})"
        return _BLANKS[piece][0] if piece in _BLANKS else _SPACE if piece.isspace() else re.escape(piece)

    return regex.compile("|".join("".join(map(matching, _pieces(form))) for form in forms))


def parts(rules: Rules | None, form: str, names: Iterable[str] = ()) -> list[str]:
    """The form for `Rules.sequence`, with any of these names. With no rules, all of it is spelled in text."""
    found: list[str] = []
    for piece in _pieces(form):
        if piece == "$name":
            found.append(Lexical(f"({' | '.join(map(literal, names))})"))
        elif piece in _BLANKS or piece.isspace():
            found.append(Lexical(f"/{_BLANKS[piece][0] if piece in _BLANKS else _SPACE}/"))
        else:
            found += rules.exact(piece) if rules else [Lexical(literal(piece))]
    return found


def written(form: str, name: str = "") -> str:
    """The markup may make control tokens, as a template's own text does. The name may not."""
    texts = (_BLANKS[piece][1] if piece in _BLANKS else piece for piece in _pieces(form))
    return joined([name if text == "$name" else own(text) for text in texts])
