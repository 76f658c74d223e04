"""The ways of writing a call's arguments. Each is read as JSON, and constrained by a JSON Schema."""

from typing import Protocol

from puna.chat.arguments.shapes import Schema
from puna.chat.reading.scanner import Scanner, Sink, Waiting
from puna.chat.rules import Rules


class Syntax(Protocol):
    """Each module of this package that is named for a syntax is one."""

    # What the arguments start with, and the texts within them that may be control tokens.
    OPENING: str
    MARKERS: tuple[str, ...]

    def read(self, scanner: Scanner, sink: Sink, schema: Schema) -> Waiting[None]:
        """With the opening behind the scanner, give `sink` a JSON object's text after its first brace."""

    def rule(self, rules: Rules, schema: Schema) -> str:
        """An expression for the arguments that obey the schema, with their opening."""
