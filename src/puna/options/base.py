"""How an option is declared and checked."""

import difflib
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from puna.errors import InputError


def option(
    default: Any,
    kind: Any,
    help: str,
    *flags: str,
    least: float = -math.inf,
    most: float = math.inf,
    parse: Callable[[Any], Any] | None = None,
    file_flag: str | None = None,
) -> Any:
    """A field whose `flags` are its names on the command line.

    There, a `list` is a flag that may be repeated, `parse` turns what was typed into the value, and
    `file_flag`, whose names are parted by spaces, reads it from a file.
    """
    rules = {"kind": kind, "least": least, "most": most}
    return field(
        default=default,
        metadata={**rules, "help": help, "flags": flags, "parse": parse, "file_flag": file_flag},
    )


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks its numbers when it is made, so that no layer below has to."""

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        for name in keywords:
            if name not in known:
                meant = cls._nearest(name)
                hint = f"did you mean {meant}?" if meant else f"the options are {', '.join(known)}"
                raise InputError(f"unknown option {name!r}; {hint}")
        return cls(**keywords)

    @classmethod
    def _nearest(cls, name: str) -> str | None:
        """Flags count as spellings too, since they are the names that llama.cpp's users know."""
        meanings = {
            spelling.lstrip("-").replace("-", "_"): each.name
            for each in fields(cls)
            for spelling in (each.name, *each.metadata.get("flags", ()))
        }
        return next(map(meanings.get, difflib.get_close_matches(name, meanings, cutoff=0.75)), None)

    def __post_init__(self) -> None:
        for each in fields(self):
            value, kind = getattr(self, each.name), each.metadata.get("kind")
            if kind in (int, float) and not (value is None and each.default is None):
                _check_number(each.name, value, each.metadata)
                object.__setattr__(self, each.name, kind(value))
            elif kind is bool and value not in (True, False):
                raise InputError(f"{each.name} must be True or False, not {value!r}")


def _check_number(name: str, value: Any, rules: Mapping[str, Any]) -> None:
    whole, least, most = rules["kind"] is int, rules["least"], rules["most"]
    if isinstance(value, bool) or not isinstance(value, numbers.Integral if whole else numbers.Real):
        raise InputError(f"{name} must be {'an integer' if whole else 'a number'}, not {value!r}")
    if not least <= value <= most:
        span = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be {span}, not {value}")
