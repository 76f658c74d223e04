"""Arguments as `<parameter=city>`, a line break, the value, and `</parameter>` on a line of its own.

A string stands as it is and anything else is JSON, so only the schema tells the number 7 from the text 7.
"""

import json

import regex  # type: ignore[import-untyped]

from puna.chat.arguments.raw_strings import as_json, read_string, string_terminal
from puna.chat.arguments.shapes import Schema, Shapes, has_type, members
from puna.chat.reading.scanner import Scanner, Sink, Waiting
from puna.chat.rules import Lexical, Rules, either
from puna.errors import InputError
from puna.grammar import literal

OPENING = ""
MARKERS: tuple[str, ...] = ()

_KEY = r"[^>\n]{1,256}"
_START = regex.compile(rf"\s{{0,8}}<parameter=(?P<key>{_KEY})>\n")
_END = "\n</parameter>"
# The templates print these as Python does.
_WORDS = {"True": True, "False": False, "None": None, "true": True, "false": False, "null": None}
_FIRST_CHARACTERS = {"integer": "/[-0-9]/", "number": "/[-0-9]/", "array": '"["', "object": '"{"'}


def read(scanner: Scanner, sink: Sink, schema: Schema) -> Waiting[None]:
    objects, separator = [members(shape) for shape in Shapes(schema).of(schema)], ""
    while start := (yield from scanner.peek(_START)):
        markup = scanner.take(len(start[0]))
        if start.partial:
            sink(markup.strip())
            return
        sink(f"{separator}{as_json(start['key'])}: ")
        separator = ", "
        declared = [
            part for named, others in objects if (part := named.get(start["key"], others)) is not False
        ]
        allowed = Shapes(schema).of({"anyOf": declared} if declared else True)
        if not (yield from _read_value(scanner, sink, allowed)):
            return
    sink("}")


def _read_value(scanner: Scanner, sink: Sink, allowed: list[Schema]) -> Waiting[bool]:
    if all(shape["type"] == "string" for shape in allowed):
        return (yield from read_string(scanner, sink, _END))
    pieces: list[str] = []
    has_ended = bool((yield from scanner.until((_END,), pieces.append)))
    text = "".join(pieces)
    sink(_typed(text, allowed) if has_ended else text)
    return has_ended


def _typed(text: str, allowed: list[Schema]) -> str:
    """In JSON, what the text spells if the schema allows that, and otherwise the text itself."""
    spelled = as_json(_WORDS[text]) if text in _WORDS else text.strip()
    try:
        value = json.loads(spelled, parse_constant=int)  # `int` refuses NaN and Infinity.
    except (ValueError, RecursionError):
        return as_json(text)
    if not any(shape["type"] == "string" for shape in allowed):
        return spelled
    fits = any(has_type(value, shape["type"]) and value in shape.get("enum", [value]) for shape in allowed)
    return spelled if fits and not isinstance(value, str) and not text[0].isspace() else as_json(text)


def rule(rules: Rules, schema: Schema) -> str:
    shapes = Shapes(schema)
    return rules.rule(either(_object(rules, shapes, shape) for shape in shapes.of(schema)))


def _object(rules: Rules, shapes: Shapes, shape: Schema) -> str:
    def parameter(key: str, schema: Schema | bool) -> str:
        start = rules.sequence(Lexical(f'"\\n<parameter=" {key} ">\\n"'))
        return f"({start} {_value_rule(rules, shapes, shapes.of(schema))})"

    named, others = members(shape)
    for key in named:
        if not regex.fullmatch(_KEY, key):
            raise InputError(f"this model's dialect cannot write the key {key!r:.40}")
    if others is not False:
        return parameter(f"/{_KEY}/", others) + "*"
    required = shape.get("required", ())
    return (
        " ".join(parameter(literal(key), named[key]) + "?" * (key not in required) for key in named) or '""'
    )


def _value_rule(rules: Rules, shapes: Shapes, allowed: list[Schema]) -> str:
    end = Lexical(literal(_END))
    # A string that looks like another allowed type is read as that, and must not slip past its restrictions.
    restricted = {shape["type"] for shape in allowed if shape.keys() - {"type", "enum"}}
    starts = [first for name, first in _FIRST_CHARACTERS.items() if name in restricted]
    choices = []
    for shape in allowed:
        if shape["type"] == "string":
            choices.append(rules.sequence(string_terminal(shape, _END, starts), end))
        elif shape["type"] in ("boolean", "null"):
            values = shape.get("enum", [None] if shape["type"] == "null" else [True, False])
            words = either(literal(word) for word, value in _WORDS.items() if value in values)
            choices.append(rules.sequence(Lexical(words), end))
        else:
            choices.append(rules.sequence(rules.rule(shapes.json_rule(shape)), end))
    if not choices:
        raise InputError("one of its properties allows no value")
    return either(choices)
