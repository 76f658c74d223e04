"""Arguments as JSON, which pass through as they are: `{"city": "Oslo", "days": [1, 2]}`."""

from puna.chat.arguments.shapes import Schema
from puna.chat.reading.scanner import Scanner, Sink, Waiting
from puna.chat.rules import Rules
from puna.grammar import json_rule

OPENING = "{"
MARKERS: tuple[str, ...] = ()


def read(scanner: Scanner, sink: Sink, schema: Schema) -> Waiting[None]:
    depth = 1
    while depth and (mark := (yield from scanner.until(("{", "}", '"'), sink))):
        sink(mark)
        if mark == '"':
            yield from _read_string(scanner, sink)
        else:
            depth += 1 if mark == "{" else -1


def _read_string(scanner: Scanner, sink: Sink) -> Waiting[None]:
    while mark := (yield from scanner.until(('"', '\\"', "\\\\"), sink)):
        sink(mark)
        if mark == '"':
            return


def rule(rules: Rules, schema: Schema) -> str:
    return rules.rule(json_rule(schema))
