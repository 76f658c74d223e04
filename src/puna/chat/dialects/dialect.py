"""How a family of models writes its tool calls."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from puna.chat.arguments import Syntax, json_object
from puna.chat.arguments.shapes import Schema
from puna.chat.dialects import forms
from puna.chat.layout import Schemas
from puna.chat.origin import joined
from puna.chat.reading.scanner import Scanner, Waiting
from puna.chat.reading.transcript import Transcript
from puna.chat.rules import Rules, either
from puna.errors import InputError
from puna.grammar import json_rule, looser_schemas


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Calls are a trigger and the opening, a head, arguments and a tail for each, then the closing.

    A trigger is a marker that ends the content. With none, only a reply's start can be a call. The other
    texts are forms. Where there is a choice, the first is the usual one.
    """

    triggers: tuple[str, ...] = ()
    opening: str = ""
    heads: tuple[str, ...]
    syntax: Syntax = json_object
    tails: tuple[str, ...] = ("",)
    separator: str | None = None  # None if a reply holds one call at most.
    closing: str = ""
    needs_short_ids: bool = False

    @property
    def markup(self) -> list[str]:
        return [
            *self.triggers,
            self.opening,
            *self.heads,
            *self.syntax.MARKERS,
            *self.tails,
            self.separator or "",
            self.closing,
        ]

    def shows_in(self, text: str, name: str) -> bool:
        starts = forms.pattern(self._starts(self._usual_opening))
        return any(start["name"] == name for start in starts.finditer(text))

    def read(self, scanner: Scanner, transcript: Transcript, tools: Schemas) -> Waiting[bool]:
        """With the trigger behind the scanner, read the calls. If there is none, nothing is taken."""
        lead: str | None = self.opening
        has_called = False
        while lead is not None:
            start = yield from scanner.peek(forms.pattern(self._starts(lead)))
            if not start or start.partial or start["name"] not in tools:
                break
            scanner.take(len(start[0]))
            transcript.open_call(start["name"])
            yield from self.syntax.read(scanner, transcript.arguments, tools[start["name"]])
            yield from _skip(scanner, self.tails)
            lead, has_called = self.separator, True
        if has_called:
            yield from _skip(scanner, (self.closing,))
        return has_called

    def rule(self, rules: Rules, tools: Schemas, several: bool) -> str:
        """An expression for the calls, after the trigger."""

        def form(text: str, name: str = "") -> str:
            return rules.sequence(*forms.parts(rules, text, [name]))

        calls = (
            f"{either(form(head, name) for head in self.heads)} {self._arguments(rules, name, schema)}"
            for name, schema in tools.items()
        )
        call = rules.rule(f"{either(calls)} {either(map(form, self.tails))}")
        more = f"({form(self.separator)} {call})*" if several and self.separator is not None else ""
        return f"{form(self.opening)} {call} {more} {form(self.closing)}"

    def enforceable(self, rules: Rules, schema: Schema) -> Schema:
        """As much of a schema as this dialect can hold arguments to."""
        for each in chain([schema], looser_schemas(schema)):
            with suppress(InputError):
                self._arguments(rules, "", each)
                return each
        return {"type": "object"}

    def written(self, calls: Iterable[tuple[str, str]]) -> str:
        """Names with their arguments as a model writes them. Only for a dialect whose syntax is JSON."""
        parts: list[str] = []
        for name, arguments in calls:
            lead = (self.separator or "") if parts else self._usual_opening
            parts += [forms.written(lead + self.heads[0], name), arguments, forms.written(self.tails[0])]
        return joined([*parts, forms.written(self.closing)])

    @property
    def _usual_opening(self) -> str:
        return "".join(self.triggers[:1]) + self.opening

    def _starts(self, lead: str) -> tuple[str, ...]:
        return tuple(lead + head + self.syntax.OPENING for head in self.heads)

    def _arguments(self, rules: Rules, name: str, schema: Schema) -> str:
        try:
            json_rule(schema)  # This finds any fault in the schema itself, and says where it is.
            return self.syntax.rule(rules, schema)
        except (InputError, RecursionError) as error:
            fault = "it refers to itself without end" if isinstance(error, RecursionError) else str(error)
            fault = fault.removeprefix("json_schema") if fault.startswith("json_schema") else f": {fault}"
            raise InputError(f"the schema of the tool {name!r}{fault}") from None


def _skip(scanner: Scanner, choices: tuple[str, ...]) -> Waiting[None]:
    """Take one of these forms if it comes next, or as much of one as the reply still has."""
    if found := (yield from scanner.peek(forms.pattern(choices))):
        scanner.take(len(found[0]))
