"""Every option, defined once with its default, range and help. The API and the CLI share these."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from puna.errors import InputError

LONGEST_CONTEXT = 2**24


def option(
    default: Any, kind: type, help: str, *flags: str, least: float = -math.inf, most: float = math.inf
) -> Any:
    """A field whose `flags` are its names on the command line."""
    return field(
        default=default, metadata={"kind": kind, "help": help, "flags": flags, "least": least, "most": most}
    )


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks its numbers when it is made, so that no layer below has to."""

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        for name in keywords:
            if name not in known:
                raise InputError(f"unknown option {name!r}; the options are {', '.join(known)}")
        return cls(**keywords)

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


@dataclass(frozen=True, kw_only=True)
class LoadOptions(Options):
    """How a model is loaded. Only `overrides` and the cache's types can change a logit."""

    threads: int | None = option(
        None,
        int,
        "Threads to use. Default: the physical cores allowed.",
        "--threads",
        "-t",
        least=1,
        most=512,
    )
    context: int | None = option(
        None, int, "Most tokens in one sequence. Default: the model's own, within what memory allows.",
        "--ctx-size", "-c", least=1, most=LONGEST_CONTEXT,
    )  # fmt: skip
    batch_size: int = option(512, int, "Most tokens in one step.", "--batch-size", "-b", least=1, most=8192)
    cache_size: int | None = option(
        None, int, "Tokens that the KV cache holds for all sequences. Default: one context.",
        "--cache-size", least=1, most=LONGEST_CONTEXT,
    )  # fmt: skip
    cache_type_k: str = option(
        "f16", str, "The form of keys in the cache: f16, q8_0 or q4_0.", "--cache-type-k", "-ctk"
    )
    cache_type_v: str = option("f16", str, "The same for values.", "--cache-type-v", "-ctv")
    use_mmap: bool = option(
        True,
        bool,
        "Map the file, so that weights which do not fit in memory run from it.",
        "--mmap/--no-mmap",
    )
    use_mlock: bool = option(False, bool, "Lock the weights in RAM.", "--mlock")
    overrides: Mapping[str, Any] = field(default_factory=dict)
    vocab_only: bool = option(False, bool, "Load no weights.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("cache_type_k", "cache_type_v"):
            if getattr(self, name) not in ("f16", "q8_0", "q4_0"):
                raise InputError(f"{name} must be f16, q8_0 or q4_0, not {getattr(self, name)!r}")
        if not isinstance(self.overrides, Mapping):
            raise InputError(f"overrides must be a dictionary, not {self.overrides!r}")


@dataclass(frozen=True, kw_only=True)
class GenerationOptions(Options):
    """How a reply is drawn, and where it ends."""

    max_tokens: int | None = option(
        None, int, "Most tokens in the reply. Default: until it ends.", "--n-predict", "-n", least=0
    )
    temperature: float = option(0.8, float, "0 takes the likeliest token.", "--temp", least=0, most=1000)
    top_k: int = option(40, int, "Keep this many of the likeliest tokens. 0 keeps all.", "--top-k", least=0)
    top_p: float = option(
        0.95, float, "Keep the likeliest tokens up to this total probability.", "--top-p", least=0, most=1
    )
    min_p: float = option(
        0.05, float, "Drop tokens below this share of the best one's probability.", "--min-p", least=0, most=1
    )
    seed: int | None = option(
        None, int, "One seed gives one reply. Default: a fresh seed.", "--seed", "-s", least=0, most=2**64 - 1
    )
    stop: Sequence[str] = option((), list, "End the reply before this text. May be repeated.", "--stop", "-r")

    def __post_init__(self) -> None:
        super().__post_init__()
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or ()
        if not isinstance(stop, Sequence) or not all(isinstance(text, str) and text for text in stop):
            raise InputError(f"stop must be a string or a list of strings, none empty, not {self.stop!r}")
        object.__setattr__(self, "stop", tuple(stop))
