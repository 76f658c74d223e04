"""Options for loading a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from puna.errors import InputError
from puna.options.adapting import AdapterOptions
from puna.options.base import option
from puna.options.rope import RopeOptions

LONGEST_CONTEXT = 2**24


@dataclass(frozen=True, kw_only=True)
class LoadOptions(AdapterOptions, RopeOptions):
    """How a model is loaded. Of its own fields, only `overrides` and the cache's types can change a logit."""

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
    swa_full: bool = option(False, bool, "Keep every token in layers that see only a window.", "--swa-full")
    state_slots: int | None = option(
        None, int, "Recurrent states to keep, half of them checkpoints. Default: 1 GB's worth, 8 to 128.",
        "--state-slots", least=2, most=4096,
    )  # fmt: skip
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
