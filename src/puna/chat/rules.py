"""Composing the grammar of a reply from markers and free text.

llguidance's lexer never goes back, so free text and the marker that ends it must be one terminal. The
parts that a `sequence` is given are merged for that reason, wherever no control token stands between.
"""

from collections.abc import Iterable
from itertools import groupby

from puna.chat.markers import MARKER, control_token
from puna.grammar import Grammar, literal, token_rule
from puna.tokenizers import Tokenizer

ANY = "/(?s:.*)/"


class Lexical(str):
    """An expression that may be part of a terminal. A plain string is an expression for a rule."""


def text_without(*markers: str, starts: Iterable[str] = ()) -> Lexical:
    """Any text that has none of the markers, and begins with none of the terminals in `starts`."""
    banned = [*(f"{ANY} {literal(marker)}" for marker in markers), *starts]
    return Lexical(f"({' & '.join([ANY, *(f'~({each} {ANY})' for each in banned)])})")


def either(choices: Iterable[str]) -> str:
    return f"({' | '.join(choices)})"


class Rules:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._bodies: dict[str, str] = {}
        self._terminals: dict[str, str] = {}

    def exact(self, text: str) -> list[str]:
        """The parts of a fixed text, in which a marker is its control token if there is one."""
        parts: list[str] = []
        for index, piece in enumerate(MARKER.split(text)):
            if index % 2 and (token := control_token(self._tokenizer, piece)) is not None:
                parts.append(token_rule(token))
            elif piece:
                parts.append(Lexical(literal(piece)))
        return parts

    def sequence(self, *parts: str) -> str:
        runs = groupby(parts, lambda part: isinstance(part, Lexical))
        joined = (self._terminal(" ".join(run)) if lexical else " ".join(run) for lexical, run in runs)
        return " ".join(joined) or '""'

    def rule(self, body: str = "") -> str:
        """A name for the body. With none, `define` gives it later, so that it can refer to itself."""
        self._bodies[name := f"rule_{len(self._bodies)}"] = body
        return name

    def define(self, name: str, body: str) -> None:
        self._bodies[name] = body

    def grammar(self, start: str) -> Grammar:
        bodies = {"start": start, **self._bodies, **{name: body for body, name in self._terminals.items()}}
        return Grammar("\n".join(f"{name}: {body}" for name, body in bodies.items()))

    def _terminal(self, body: str) -> str:
        return self._terminals.setdefault(body, f"TEXT_{len(self._terminals)}")
