"""A config's RoPE settings, in GGUF's terms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.convert.settings import Settings
from puna.convert.weights import Weight
from puna.errors import ModelFileError, UnsupportedError


@dataclass(frozen=True)
class Rope:
    """`divisors` slow each frequency down. They state any scaling that GGUF has no keys for."""

    metadata: dict[str, Any] = field(default_factory=dict)
    divisors: NDArray[np.float64] | None = None
    by_length: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # LongRoPE's, short and long.

    def tensors(self) -> Iterator[tuple[str, Weight]]:
        if self.divisors is not None:
            yield "rope_freqs.weight", Weight.of(self.divisors)
        for length, divisors in self.by_length.items():
            yield f"rope_factors_{length}.weight", Weight.of(divisors)


def rope_section(config: Settings) -> Settings:
    """transformers 5 gathers under one new name what earlier versions spread over two places."""
    return config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")


def read_rope(
    config: Settings,
    head_size: int,
    context: int,
    default_base: float,
    default_share: float | None = None,
    *,
    yarn_by_keys: bool = False,
) -> Rope:
    """Only an architecture with a `default_share` may turn less than a whole head.

    `yarn_by_keys` is for one whose files have no place for divisors.
    """
    rope = rope_section(config)
    if any(isinstance(value, dict) for value in rope.values()):
        raise UnsupportedError(f"{rope.origin} differs between layers, which Puna cannot convert")
    head_size = turned_columns(config, head_size, default_share)
    base = rope.positive("rope_theta", config.positive("rope_theta", default_base))
    trained = config.size(
        "original_max_position_embeddings", rope.size("original_max_position_embeddings", context)
    )

    match rope.text("rope_type", rope.text("type", "default")):
        case "default" | "dynamic":  # Dynamic scaling sets in only beyond the model's context.
            scaling = Rope()
        case "linear":
            scaling = Rope({"rope.scaling.type": "linear", "rope.scaling.factor": rope.positive("factor")})
        case "llama3":
            scaling = _llama3(rope, base, head_size, trained)
        case "yarn":
            scaling = _yarn(
                rope, base, head_size, trained, rope.positive("factor", context / trained), yarn_by_keys
            )
        case other:
            raise UnsupportedError(f"Puna cannot convert the RoPE scaling {other!r}")
    metadata = {"rope.freq_base": base, "rope.dimension_count": head_size}
    return Rope(metadata | scaling.metadata, scaling.divisors)


def turned_columns(config: Settings, head_size: int, default_share: float | None) -> int:
    rope, key = rope_section(config), "partial_rotary_factor"
    if default_share is None:
        config.allow_only(key, 1)
        rope.allow_only(key, 1)
        return head_size
    columns = int(head_size * rope.positive(key, config.positive(key, default_share)))
    if columns % 2 or not 0 < columns <= head_size:
        raise ModelFileError(
            f"config.json's {key} turns {columns} of {head_size} columns, but RoPE needs pairs"
        )
    return columns


def _llama3(rope: Settings, base: float, head_size: int, trained: int) -> Rope:
    turns = trained * base ** (-np.arange(0, head_size, 2) / head_size) / (2 * math.pi)
    few, many = rope.positive("low_freq_factor", 1.0), rope.positive("high_freq_factor", 4.0)
    return Rope(divisors=_blend(1 - _ramp(turns, few, many), rope.positive("factor")))


def _yarn(rope: Settings, base: float, head_size: int, trained: int, factor: float, by_keys: bool) -> Rope:
    if base <= 1 or factor < 1:
        raise ModelFileError(f"YaRN needs a base above 1 and a factor of at least 1, not {base} and {factor}")

    def magnitude(strength: float = 1.0) -> float:
        return 1 + 0.1 * strength * math.log(factor)

    implied = magnitude()
    if rope.number("mscale", 0) and rope.number("mscale_all_dim", 0):
        implied = magnitude(rope.positive("mscale")) / magnitude(rope.positive("mscale_all_dim"))
    # transformers ignores the second key, with which DeepSeek's Qwen3 cancels the implied magnitude.
    wanted = rope.positive("attention_factor", implied * rope.positive("attn_factor", 1.0))

    turns, truncate = (
        (rope.positive("beta_fast", 32.0), rope.positive("beta_slow", 1.0)),
        rope.flag("truncate", True),
    )
    metadata = {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": trained,
    }
    if by_keys:
        own = {"attn_factor": wanted, "beta_fast": turns[0], "beta_slow": turns[1], "truncate": truncate}
        return Rope(metadata | {f"rope.scaling.yarn_{key}": value for key, value in own.items()})
    if turns == (32, 1) and truncate:
        # GGUF's factor comes on top of the one that YaRN implies.
        extra = {} if wanted == magnitude() else {"rope.scaling.attn_factor": wanted / magnitude()}
        return Rope(metadata | extra)

    # llama.cpp knows only the ramp above, so any other is spelled out frequency by frequency.
    low, high = (head_size * math.log(trained / (2 * math.pi * n)) / (2 * math.log(base)) for n in turns)
    if truncate:
        low, high = math.floor(low), math.ceil(high)
    slowed = _ramp(np.arange(head_size / 2), max(low, 0), min(high, head_size - 1))
    return Rope({"rope.scaling.attn_factor": wanted}, _blend(slowed, factor))


def _ramp(values: NDArray[Any], low: float, high: float) -> NDArray[np.float64]:
    return np.asarray((values - low) / ((high - low) or 1e-3), np.float64).clip(0, 1)


def _blend(slowed: NDArray[np.float64], factor: float) -> NDArray[np.float64]:
    """The divisors for frequencies that are each a mix of the original and the fully slowed one."""
    return 1 / (1 - slowed + slowed / factor)
