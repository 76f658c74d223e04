"""`%` and `str.format`, one field at a time, so that the text around the fields keeps its origin."""

import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from puna.chat.budget import budget
from puna.chat.origin import is_harmless, own
from puna.chat.strings import concatenate, placed
from puna.errors import TemplateError

_PERCENT_FIELD = re.compile(r"%(?:\((?P<name>[^()%]*+)\))?(?P<spec>[-+ #0-9.]*+)(?P<kind>.?)", re.DOTALL)
_BRACE_FIELD = re.compile(r"\{\{|\}\}|\{(?P<name>\w*+)(?P<spec>(?:[!:][^{}]*+)?)\}|[{}]")


def percent(pattern: str, values: Any) -> str:
    unused = list(reversed(values)) if isinstance(values, tuple) else [values]

    def parts() -> Iterator[str]:
        position = 0
        for field in _PERCENT_FIELD.finditer(pattern):
            yield pattern[position : field.start()]
            position = field.end()
            if field[0] == "%%":
                yield pattern[position - 1]
                continue
            if field["name"] is None and not unused:
                raise TypeError("not enough arguments for format string")
            value = unused.pop() if field["name"] is None else values[field["name"]]
            _allow(field["spec"], value)
            yield _with_origin(f"%{field['spec']}{field['kind']}" % (value,), value)
        yield pattern[position:]
        if unused and not isinstance(values, Mapping | list):
            raise TypeError("not all arguments converted during string formatting")

    return concatenate(parts())


def braces(pattern: str, /, *values: Any, **named: Any) -> str:
    """A field is a name or a position. One with attributes would reach past the sandbox."""
    automatic = count()

    def parts() -> Iterator[str]:
        position = 0
        for field in _BRACE_FIELD.finditer(pattern):
            yield pattern[position : field.start()]
            position = field.end()
            if field[0] in ("{{", "}}"):
                yield pattern[position - 1]
                continue
            if (name := field["name"]) is None:
                raise TemplateError("the chat template has a format field that is not a name or a position")
            value = named[name] if name.isidentifier() else values[int(name or next(automatic))]
            _allow(field["spec"], value)
            yield _with_origin(f"{{{field['spec']}}}".format(value), value)
        yield pattern[position:]

    return concatenate(parts())


def _allow(spec: str, value: object) -> None:
    """Any number in a field's specification may be a width."""
    widths = (int(number[0]) for number in re.finditer(r"\d+", spec))
    budget().allow(max(widths, default=0) + budget().size_of(value))


def _with_origin(formatted: str, value: object) -> str:
    if isinstance(value, str):
        return placed(value, formatted)
    # With `c`, a number picks any character.
    return own(formatted) if is_harmless(value) and formatted.strip().isdigit() else formatted
