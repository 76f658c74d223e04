"""The filters that a template may use. One that is not listed here does not exist."""

import functools
import json
from collections.abc import Callable
from types import GeneratorType
from typing import Any

from jinja2 import Environment, pass_environment
from jinja2.filters import FILTERS as JINJA_FILTERS
from jinja2.filters import make_attrgetter
from jinja2.runtime import LoopContext

from puna.chat import strings
from puna.chat.budget import OBJECT_SIZE, budget
from puna.chat.formatting import percent
from puna.chat.origin import is_harmless, own
from puna.chat.strings import as_text, concatenate

Filter = Callable[..., Any]


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """As in transformers: keys keep their order, and nothing is escaped for HTML."""
    # The encoder makes a line's whole indentation at once, and Python's stack bounds how deep that is.
    budget().allow(1000 * (indent if isinstance(indent, int) else len(indent or "")))
    encoder = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    text = concatenate(encoder.iterencode(value))
    return own(text) if all(map(is_harmless, (value, indent, separators))) else text


def indent(text: str, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
    if not isinstance(width, str):
        budget().allow(width)
        width = own(" " * width)
    head, *lines = strings.splitlines(concatenate([text, "\n"]))
    rest = (part for line in lines for part in (own("\n"), width if line or blank else "", line))
    return concatenate([width if first else "", head, concatenate(rest)])


@pass_environment
def join(environment: Environment, values: Any, d: Any = "", attribute: str | int | None = None) -> str:
    return strings.join(as_text(d), map(make_attrgetter(environment, attribute), values))


def replace(value: Any, old: Any, new: Any, count: int | None = None) -> str:
    return strings.replace(as_text(value), as_text(old), as_text(new), -1 if count is None else count)


def _checked_first(name: str, size: Callable[..., int]) -> Filter:
    """Jinja's own filter, if the budget allows the `size` that its arguments lead to."""
    function: Any = JINJA_FILTERS[name]
    skipped = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def checked(*arguments: Any, **named: Any) -> Any:
        budget().allow(size(*arguments[skipped:], **named))
        return function(*arguments, **named)

    return checked


def _size_as_list(value: Any, *arguments: Any, **named: Any) -> int:
    """Iterating over a string, or over a loop that does, makes an object of each character."""
    return len(value) * OBJECT_SIZE if isinstance(value, str | LoopContext) else 0


def _size_of_sorting(
    value: Any, reverse: Any = False, case_sensitive: Any = False, attribute: Any = ""
) -> int:
    """Each of the comma-separated attributes makes a copy to compare."""
    keys = 1 + (attribute.count(",") if isinstance(attribute, str) else 0)
    return _size_as_list(value) + (budget().size_of(value) + _size_as_list(attribute)) * keys


def _size_of_groups(value: Any, count: int, fill_with: Any = None) -> int:
    return _size_as_list(value) + count * OBJECT_SIZE


@pass_environment
def total(environment: Environment, values: Any, attribute: str | int | None = None, start: Any = 0) -> Any:
    """Python's `sum` takes quadratic time on lists, with no pause for the budget."""
    for value in map(make_attrgetter(environment, attribute), values):
        start = budget().charge(start + value)
    return start


def metered(function: Filter) -> Filter:
    """Charge for the result. A lazy one is drawn out here, where each item can be charged."""

    @functools.wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        charge = budget().charge
        result = function(*arguments, **named)
        if not isinstance(result, GeneratorType):
            return charge(result)
        return iter(charge([charge(item) for item in result]))

    return run


_SAFE_AS_THEY_ARE = (
    "abs attr count d default dictsort e escape first float int items last length reverse truncate"
)
_ITERATING = "list map max min reject rejectattr select selectattr unique wordcount"

FILTERS: dict[str, Filter] = {
    **{name: JINJA_FILTERS[name] for name in _SAFE_AS_THEY_ARE.split()},
    **{name: _checked_first(name, _size_as_list) for name in _ITERATING.split()},
    **{name: strings.METHODS[name] for name in ("lower", "upper", "capitalize")},
    **{each.__name__: each for each in (tojson, indent, join, replace)},
    "batch": _checked_first("batch", _size_of_groups),
    "slice": _checked_first("slice", _size_of_groups),
    "sort": _checked_first("sort", _size_of_sorting),
    # Rounding to n places computes 10 ** n.
    "round": _checked_first("round", lambda value, precision=0, method="": abs(precision) * 10_000),
    "sum": total,
    "center": lambda value, width=80: strings.METHODS["center"](as_text(value), width),
    "format": lambda value, *values, **named: percent(as_text(value), named or values),
    "title": strings.recasing(_checked_first("title", _size_as_list)),
    "trim": lambda value, chars=None: strings.strip(as_text(value), chars),
    "string": as_text,
    # Nothing is escaped for HTML, so there is nothing to exempt a string from.
    "safe": as_text,
}
