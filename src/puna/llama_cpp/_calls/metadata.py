"""A file's metadata, as the C calls give it."""

from collections.abc import Callable, Mapping
from typing import Any

from puna.llama_cpp._calls.pointers import write


def listed(metadata: Mapping[str, Any]) -> dict[str, str]:
    """The keys that are not arrays, with their values as C writes them."""
    formats: dict[type, Callable[[Any], str]] = {
        str: str,
        int: str,
        float: "{:f}".format,
        bool: lambda flag: str(flag).lower(),
    }
    return {key: formats[type(value)](value) for key, value in metadata.items() if type(value) in formats}


def print_into(text: str | None, buf: Any, size: int) -> int:
    """As `snprintf`: it writes what fits and a zero, and returns the whole length. That is -1 for no text."""
    data = (text or "").encode(errors="surrogateescape")
    if size > 0:
        write(buf, data[: size - 1] + b"\0", "buf")
    return -1 if text is None else len(data)
