"""How a C function is called through ctypes: its arguments are converted, and a failure is returned."""

import ctypes
import inspect
import logging
import operator
import os
from collections.abc import Callable
from functools import partial, wraps
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

from puna.errors import InputError, PunaError, UnsupportedError
from puna.llama_cpp._calls.handles import ContextHandle, Handle, ModelHandle

logger = logging.getLogger(__name__)
Result = TypeVar("Result")
# Parameters have the names of 0.2.28, and answer to those of 0.3.38 too.
_OLDER = {
    "vocab": "model", "mem": "ctx", "n_tokens_max": "n_max_tokens", "add_special": "add_bos",
    "parse_special": "special",
}  # fmt: skip


def call(function: Callable[..., Result]) -> Callable[..., Result]:
    """Bring each argument to its annotated type, so that `c_int(3)` and NumPy's 3 are both 3."""
    parameters = inspect.signature(function).parameters
    converters = {name: _converter(each.annotation) for name, each in parameters.items()}

    def convert(name: str, value: Any) -> Any:
        try:
            return converter(value) if (converter := converters.get(name)) else value
        except TypeError as error:
            raise ctypes.ArgumentError(f"argument {name}: {error}") from None

    @wraps(function)
    def converting(*arguments: Any, **keywords: Any) -> Result:
        given = [*map(convert, converters, arguments), *arguments[len(converters) :]]
        named = {key if key in parameters else _OLDER.get(key, key): each for key, each in keywords.items()}
        return function(*given, **{name: convert(name, value) for name, value in named.items()})

    return converting


def on_failure(code: Any) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Log the error and return `code`. What llama.cpp would have done, and Puna cannot, is still raised."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(function)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            try:
                return function(*arguments, **keywords)
            except UnsupportedError:
                raise
            except (PunaError, OSError) as error:
                logger.error("%s: %s", function.__name__, error)
                return code

        return guarded

    return decorate


def _converter(kind: Any) -> Callable[[Any], Any] | None:
    if isinstance(kind, type) and issubclass(kind, Handle | ctypes.Structure):
        return partial(_instance, kind)
    plain: dict[Any, Any] = {int: operator.index, float: _real, bool: bool, str: _text, Path: _path}
    return (lambda value: plain[kind](_unboxed(value))) if kind in plain else None


def _unboxed(value: Any) -> Any:
    return getattr(value, "value", value) if isinstance(value, ctypes._SimpleCData | ctypes.Array) else value


def _real(value: Any) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"expected a number, not {type(value).__name__}")
    return float(value)


def _text(value: Any) -> str:
    if not isinstance(value, bytes):
        raise TypeError(f"expected bytes, not {type(value).__name__}")
    return value.partition(b"\0")[0].decode(errors="surrogateescape")


def _path(value: Any) -> Path:
    return Path(os.fsdecode(value).partition("\0")[0])


def _instance(kind: type, value: Any) -> Any:
    if kind is ModelHandle and isinstance(value, ContextHandle):  # The oldest calls took a context.
        value = value.source
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    if isinstance(value, Handle) and value.closed:
        raise InputError(f"this {kind.__name__} has been freed")
    return value
