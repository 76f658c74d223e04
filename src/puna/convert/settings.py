"""The JSON files of a checkpoint, read with the same care as a GGUF file's metadata."""

from collections.abc import Mapping
from typing import Any

from puna.errors import ModelFileError, UnsupportedError
from puna.formats.metadata import REQUIRED, Metadata, Required


class Settings(Metadata):
    """A JSON object, in which null counts as absent."""

    def __init__(self, values: Any, origin: str) -> None:
        if not isinstance(values, Mapping):
            raise ModelFileError(f"{origin} must be a JSON object")
        super().__init__({key: value for key, value in values.items() if value is not None}, origin)
        self.nulls = {key for key, value in values.items() if value is None}

    def section(self, key: str) -> "Settings":
        return Settings(self.get(key, {}), f"{self.origin}'s {key}")

    def sections(self, key: str) -> list["Settings"]:
        items = self.get(key, [])
        if not isinstance(items, list):
            raise ModelFileError(f"{self.origin} key {key!r} must be a list of objects")
        return [Settings(item, f"{self.origin}'s {key}") for item in items]

    def size(
        self, key: str, default: int | Required = REQUIRED, *, least: int = 1, most: int = 2**32 - 1
    ) -> int:
        value = self.integer(key, default)
        if not isinstance(value, int) or not least <= value <= most:
            raise ModelFileError(f"{self.origin} key {key!r} must be from {least} to {most}, not {value}")
        return value

    def positive(self, key: str, default: float | Required = REQUIRED) -> float:
        value = self.number(key, default)
        if not isinstance(value, float) or not 1e-38 < value < 1e38:
            raise ModelFileError(f"{self.origin} key {key!r} must be a positive 32-bit number, not {value}")
        return value

    def allow_only(self, key: str, *values: Any) -> None:
        """For a setting that changes results, when GGUF has no way to state its other values."""
        if key in self and not any(
            type(self[key]) in (str, int, float, bool) and self[key] == v for v in values
        ):
            raise UnsupportedError(
                f"{self.origin} sets {key} to {self[key]!r:.80}, which Puna cannot convert"
            )
