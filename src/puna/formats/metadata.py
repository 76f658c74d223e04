"""A file's keys and values, with getters that check the type."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any, Final, Literal, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError, ModelFileError

T = TypeVar("T")


class _Required(Enum):
    REQUIRED = "required"


REQUIRED: Final = _Required.REQUIRED
Required = Literal[_Required.REQUIRED]


class Kind(Enum):
    """The types of value that matter to a reader. Widths and signs do not."""

    FLAG = "true or false"
    INTEGER = "an integer"
    NUMBER = "a number"
    TEXT = "text"
    FLAGS = "a list of flags"
    INTEGERS = "a list of integers"
    NUMBERS = "a list of numbers"
    TEXTS = "a list of texts"
    EMPTY = "an empty list"
    OTHER = "a nested or mixed value"

    @classmethod
    def of(cls, value: Any) -> "Kind":
        if isinstance(value, np.ndarray | list) and len(value) == 0:
            return cls.EMPTY
        if isinstance(value, np.ndarray):
            by_dtype = {"b": cls.FLAGS, "i": cls.INTEGERS, "u": cls.INTEGERS, "f": cls.NUMBERS}
            return by_dtype.get(value.dtype.kind, cls.OTHER) if value.ndim == 1 else cls.OTHER
        if isinstance(value, list):
            return cls.TEXTS if set(map(type, value)) == {str} else cls.OTHER
        return {bool: cls.FLAG, int: cls.INTEGER, float: cls.NUMBER, str: cls.TEXT}.get(
            type(value), cls.OTHER
        )

    def admits(self, other: "Kind") -> bool:
        lists = (Kind.FLAGS, Kind.INTEGERS, Kind.NUMBERS, Kind.TEXTS)
        return (
            other is self
            or (self, other) in [(Kind.NUMBER, Kind.INTEGER), (Kind.NUMBERS, Kind.INTEGERS)]
            or (Kind.EMPTY in (self, other) and (self in lists or other in lists))
        )


class Metadata(Mapping[str, Any]):
    """Scalars are Python's own, numeric arrays are NumPy's, and string arrays are lists."""

    def __init__(self, values: Mapping[str, Any] = {}, origin: str = "the metadata") -> None:
        self.origin = origin  # What errors call it.
        self._values = {key: _plain(value) for key, value in values.items()}

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def overridden(self, overrides: Mapping[str, Any]) -> "Metadata":
        """A copy with keys replaced or added. A key keeps its kind of value."""
        replacements = Metadata(overrides)
        for key, value in replacements.items():
            given = Kind.of(value)
            if not isinstance(key, str) or given is Kind.OTHER:
                raise InputError(f"cannot override {key!r} with {reprlib.repr(overrides[key])}")
            if key in self and not (stored := Kind.of(self[key])).admits(given):
                raise InputError(f"the override of {key!r} must be {stored.value}, not {given.value}")
        return Metadata({**self, **replacements}, self.origin)

    @overload
    def integer(self, key: str, default: Required = ...) -> int: ...
    @overload
    def integer(self, key: str, default: T) -> int | T: ...
    def integer(self, key: str, default: Any = REQUIRED) -> Any:
        return self._checked(key, Kind.INTEGER, default)

    @overload
    def number(self, key: str, default: Required = ...) -> float: ...
    @overload
    def number(self, key: str, default: T) -> float | T: ...
    def number(self, key: str, default: Any = REQUIRED) -> Any:
        value = self._checked(key, Kind.NUMBER, default)
        if key not in self:
            return value
        if not math.isfinite(value):
            raise ModelFileError(f"{self.origin} key {key!r} must be a finite number, not {value}")
        return float(value)

    @overload
    def text(self, key: str, default: Required = ...) -> str: ...
    @overload
    def text(self, key: str, default: T) -> str | T: ...
    def text(self, key: str, default: Any = REQUIRED) -> Any:
        return self._checked(key, Kind.TEXT, default)

    @overload
    def flag(self, key: str, default: Required = ...) -> bool: ...
    @overload
    def flag(self, key: str, default: T) -> bool | T: ...
    def flag(self, key: str, default: Any = REQUIRED) -> Any:
        return self._checked(key, Kind.FLAG, default)

    @overload
    def texts(self, key: str, default: Required = ...) -> list[str]: ...
    @overload
    def texts(self, key: str, default: T) -> list[str] | T: ...
    def texts(self, key: str, default: Any = REQUIRED) -> Any:
        value = self._checked(key, Kind.TEXTS, default)
        return list(value) if key in self else value

    @overload
    def integers(self, key: str, default: Required = ...) -> NDArray[np.int64]: ...
    @overload
    def integers(self, key: str, default: T) -> NDArray[np.int64] | T: ...
    def integers(self, key: str, default: Any = REQUIRED) -> Any:
        value = self._checked(key, Kind.INTEGERS, default)
        return np.array(value, np.int64) if key in self else value

    @overload
    def numbers(self, key: str, default: Required = ...) -> NDArray[np.float64]: ...
    @overload
    def numbers(self, key: str, default: T) -> NDArray[np.float64] | T: ...
    def numbers(self, key: str, default: Any = REQUIRED) -> Any:
        """Infinities pass, since vocabularies use them as scores."""
        value = self._checked(key, Kind.NUMBERS, default)
        if key not in self:
            return value
        if np.isnan(value).any():
            raise ModelFileError(f"{self.origin} key {key!r} holds a NaN")
        return np.array(value, np.float64)

    def _checked(self, key: str, wanted: Kind, default: Any) -> Any:
        if key not in self._values:
            if default is REQUIRED:
                raise ModelFileError(f"{self.origin} lacks the key {key!r}")
            return default
        found = Kind.of(self._values[key])
        if not wanted.admits(found):
            raise ModelFileError(f"{self.origin} key {key!r} must be {wanted.value}, not {found.value}")
        return self._values[key]


def _plain(value: Any) -> Any:
    """Give a caller's value the form that it would have if a file had held it."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        numeric = value and all(isinstance(item, int | float | np.number) for item in value)
        return np.array(value) if numeric else list(value)
    return value
