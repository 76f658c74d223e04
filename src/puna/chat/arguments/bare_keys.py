"""Gemma 4's arguments: JSON's structure with bare keys, and raw strings between quote tokens.

As in `{city:<|"|>Oslo<|"|>,days:[1,2]}`. The template sorts the keys, so the grammar does too.
"""

import re
from typing import Any

from puna.chat.arguments.raw_strings import as_json, read_string, string_terminal
from puna.chat.arguments.shapes import Schema, Shapes, members, type_of
from puna.chat.reading.scanner import Scanner, Sink, Waiting
from puna.chat.rules import Lexical, Rules, either
from puna.errors import InputError
from puna.grammar import literal

QUOTE = '<|"|>'
OPENING = "{"
MARKERS: tuple[str, ...] = (QUOTE,)

_PUNCTUATION = {",": ", ", ":": ": ", "{": "{", "}": "}", "[": "[", "]": "]"}
_BARE_KEY = r"[^\s,:<{}\[\]]([^\n,:<{}\[\]]*[^\s,:<{}\[\]])?"


def read(scanner: Scanner, sink: Sink, schema: Schema) -> Waiting[None]:
    depth = 1
    while depth:
        pieces: list[str] = []
        mark = yield from scanner.until((QUOTE, *_PUNCTUATION), pieces.append)
        if word := "".join(pieces).strip():
            sink(as_json(word) if mark == ":" else "null" if word == "None" else word)
        if mark is None:
            return
        if mark == QUOTE:
            yield from read_string(scanner, sink, QUOTE)
        else:
            sink(_PUNCTUATION[mark])
            depth += (mark == "{") - (mark == "}")


def rule(rules: Rules, schema: Schema) -> str:
    return _Values(rules, Shapes(schema)).of(schema)


class _Values:
    def __init__(self, rules: Rules, shapes: Shapes) -> None:
        self._rules, self._shapes = rules, shapes
        self._names: dict[str, str] = {}

    def of(self, schema: Schema | bool) -> str:
        """The name of a rule for this schema's values. It is made once, which lets a schema recur."""
        if (key := as_json(schema)) not in self._names:
            self._names[key] = name = self._rules.rule()
            if not (shapes := self._shapes.of(schema)):
                raise InputError("one of its parts allows no value")
            self._rules.define(name, either(map(self._shape, shapes)))
        return self._names[key]

    def _shape(self, shape: Schema) -> str:
        match shape["type"]:
            case "string":
                return self._quoted(string_terminal(shape, QUOTE, []))
            case "array" | "object" if "enum" in shape:
                return either(self.of(_spelled_out(value)) for value in shape["enum"])
            case "array":
                return f'"[" {self._items(shape)} "]"'
            case "object":
                return f'"{{" {self._pairs(shape)} "}}"'
            case "null":
                return '("null" | "None")'  # The template prints it as Python does.
        return self._rules.rule(self._shapes.json_rule(shape))

    def _quoted(self, text: Lexical) -> str:
        quote = self._rules.exact(QUOTE)
        return self._rules.sequence(*quote, text, *quote)

    def _items(self, shape: Schema) -> str:
        first, rest = shape.get("prefixItems", []), shape.get("items", True)
        if isinstance(rest, list):  # A tuple, before the draft of 2020.
            first, rest = rest, shape.get("additionalItems", True)
        least, most = int(shape.get("minItems", 0)), shape.get("maxItems")
        if rest is False:
            most = len(first) if most is None else min(most, len(first))
        if most == 0:
            return ""
        # Only the first item has no comma, so it is always spelled out.
        first = (first or [rest])[: None if most is None else int(most)]
        more = "" if most is None else int(most) - len(first)
        tail = f'("," {self.of(rest)}){{{max(least - len(first), 0)},{more}}}' if more != 0 else ""
        for index, item in reversed(list(enumerate(first))):
            comma = '","' if index else ""
            tail = self._rules.rule(f"{comma} {self.of(item)} {tail}") + "?" * (index >= least)
        return tail

    def _pairs(self, shape: Schema) -> str:
        named, others = members(shape)
        if others is not False:
            pair = self._rules.rule(
                f'{self._rules.sequence(Lexical(f"/{_BARE_KEY}/"))} ":" {self.of(others)}'
            )
            return f'({pair} ("," {pair})*)?'
        # From the last key to the first: what may come from here on, with no pair before it, and after one.
        alone = after_another = '""'
        for key in sorted(named, key=str.lower, reverse=True):
            written = literal(key) if re.fullmatch(_BARE_KEY, key) else self._quoted(Lexical(literal(key)))
            pair = f'{written} ":" {self.of(named[key])} {after_another}'
            is_optional = key not in shape.get("required", ())
            alone = self._rules.rule(pair + f" | {alone}" * is_optional)
            after_another = self._rules.rule(f'"," {pair}' + f" | {after_another}" * is_optional)
        return alone


def _spelled_out(value: Any) -> Schema:
    """A schema that only this list or object obeys."""
    if type_of(value) == "array":
        items = [{"const": item} for item in value]
        return {"type": "array", "prefixItems": items, "items": False, "minItems": len(items)}
    return {
        "type": "object",
        "properties": {key: {"const": value[key]} for key in value},
        "required": [*value],
    }
