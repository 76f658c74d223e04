"""Strings with no escapes, which run up to a marker."""

import json
import re

from puna.chat.arguments.shapes import Schema
from puna.chat.reading.scanner import Scanner, Sink, Waiting
from puna.chat.rules import ANY, Lexical, either, text_without
from puna.grammar import literal

_DAYS = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_DATE = f"([1-9][0-9]{{3}}-({_DAYS})|([1-9][0-9]{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_CLOCK})"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_HOST = r"[A-Za-z0-9]+(-+[A-Za-z0-9]+)*(\.[A-Za-z0-9]+(-+[A-Za-z0-9]+)*)*"
# Any other format only describes its string, as JSON Schema allows.
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "hostname": _HOST,
    "email": rf"[A-Za-z0-9_%+-]+(\.[A-Za-z0-9_%+-]+)*@{_HOST}",
}


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def read_string(scanner: Scanner, sink: Sink, end: str) -> Waiting[bool]:
    """Pass it on in JSON as it arrives, and say whether it ended."""
    sink('"')
    if has_ended := bool((yield from scanner.until((end,), lambda text: sink(as_json(text)[1:-1])))):
        sink('"')
    return has_ended


def string_terminal(shape: Schema, end: str, starts: list[str]) -> Lexical:
    """The strings of this shape that do not hold `end`, or begin with any of the terminals in `starts`."""
    conditions: list[str] = [text_without(end, starts=starts)]
    if "enum" in shape:
        conditions.append(either(map(literal, shape["enum"])))
    if "minLength" in shape or "maxLength" in shape:
        most = int(shape["maxLength"]) if "maxLength" in shape else ""
        conditions.append(f"/(?s:.{{{int(shape.get('minLength', 0))},{most}}})/")
    if "pattern" in shape:
        conditions.append(_searched_for(shape["pattern"]))
    if shape.get("format") in _FORMATS:
        conditions.append(f"/{_FORMATS[shape['format']]}/")
    return Lexical(f"({' & '.join(conditions)})")


def _searched_for(pattern: str) -> str:
    """A pattern may match anywhere, but on a side where it has an anchor."""
    from llguidance import regex_to_lark

    bare = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]", "", pattern)
    before, after = ("" if anchor in bare else ANY for anchor in "^$")
    return f"({before} /(?:{regex_to_lark(pattern, 'dw')})/ {after})"
