"""A template's arithmetic, which on strings and lists is also a way to allocate."""

import operator
from collections.abc import Callable
from typing import Any

from puna.chat.budget import INTEGER_BITS, OBJECT_SIZE, budget
from puna.chat.formatting import percent
from puna.chat.origin import Marked, joined, marks_of
from puna.errors import TemplateError


def add(left: Any, right: Any) -> Any:
    return joined([left, right]) if isinstance(left, str) and isinstance(right, str) else left + right


def multiply(left: Any, right: Any) -> Any:
    items, times = (right, left) if isinstance(left, int) else (left, right)
    if isinstance(items, str | list | tuple) and isinstance(times, int):
        budget().allow((budget().size_of(items) - OBJECT_SIZE) * times)
        if isinstance(items, str):
            return Marked(items * times, marks_of(items) * times)
    return left * right


def power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1 and exponent > INTEGER_BITS:
        raise TemplateError(f"the chat template made an integer of more than {INTEGER_BITS} bits")
    return base**exponent


def subtract(left: Any, right: Any) -> Any:
    # A dictionary's keys would take away anything that can be iterated, by way of a set of any size.
    return +left - +right


def modulo(left: Any, right: Any) -> Any:
    return percent(left, right) if isinstance(left, str) else left % right


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": add,
    "-": subtract,
    "*": multiply,
    "**": power,
    "%": modulo,
    "/": operator.truediv,
    "//": operator.floordiv,
}
