"""RoPE's frequencies, from a file's settings."""

import math

import numpy as np
from numpy.typing import NDArray

from puna.errors import ModelFileError, UnsupportedError
from puna.graph.ops import Rope
from puna.models.source import Source

_SHORT, _LONG = "rope_factors_short.weight", "rope_factors_long.weight"


def read_rope(
    source: Source,
    head_size: int,
    *,
    halves: bool,
    base: float = 10000.0,
    for_window: bool = False,
    truncate: bool = True,
) -> Rope:
    """`base` and `truncate` are defaults. Layers with a window have their own keys, and no stretch."""
    suffix = "_swa" if for_window else ""
    columns = source.count(f"rope.dimension_count{suffix}", head_size, least=2, most=head_size)
    if columns % 2:
        raise ModelFileError(f"RoPE turns pairs of columns, but the file gives it {columns}")
    base = source.positive(f"rope.freq_base{suffix}", base)
    frequencies = np.array([base ** (-column / columns) for column in range(0, columns, 2)])
    if for_window:
        return _rounded(head_size, frequencies, halves, 1.0)
    if source.has("rope_freqs.weight"):
        frequencies /= _divisors(source, "rope_freqs.weight", columns)
    elif source.has(_LONG):
        short, long = (_divisors(source, name, columns) for name in (_SHORT, _LONG))
        frequencies /= long if source.count("context_length") > original_context(source) else short

    kind = source.metadata.text(source.key("rope.scaling.type"), "linear")
    stretch = source.positive("rope.scaling.factor", source.positive("rope.scale_linear", 1.0))
    magnitude = source.positive("rope.scaling.attn_factor", 1.0)
    if kind == "linear":
        frequencies /= stretch
    elif kind == "yarn":
        stretched = _yarn_ramp(source, columns, base, source.flag("rope.scaling.yarn_truncate", truncate))
        frequencies *= 1 - stretched + stretched / stretch
        magnitude *= _yarn_magnitude(source, stretch)
    elif kind not in ("none", "longrope"):
        raise UnsupportedError(
            f"RoPE scaling {kind!r} is not supported; Puna has none, linear, yarn and longrope"
        )
    return _rounded(head_size, frequencies, halves, magnitude)


def original_context(source: Source) -> int:
    return source.count("rope.scaling.original_context_length", 0, least=0) or source.count("context_length")


def short_context(source: Source) -> int | None:
    """If a model has other frequencies for longer texts (LongRoPE), the length up to which it uses the first.

    A token's logits cannot depend on what follows it, so `read_rope` chooses once, by `context_length`.
    """
    if not source.has(_LONG) or (context := original_context(source)) >= source.count("context_length"):
        return None
    short, long = (_divisors(source, name, 2 * source.size(_LONG)) for name in (_SHORT, _LONG))
    return None if np.array_equal(short, long) else context


def _divisors(source: Source, name: str, columns: int) -> NDArray[np.float32]:
    divisors = source.tensor(name, columns // 2).to_floats()
    if not (divisors > 1e-6).all():
        raise ModelFileError(f"tensor {name} has factors that are not positive")
    return divisors


def _rounded(head_size: int, frequencies: NDArray[np.float64], halves: bool, magnitude: float) -> Rope:
    """Rounding to floats hides any last-bit difference between platforms' powers."""
    rounded = np.minimum(frequencies, 1e6).astype(np.float32)
    return Rope(head_size, tuple(rounded.tolist()), halves, float(np.float32(min(magnitude, 1e30))))


def _yarn_magnitude(source: Source, stretch: float) -> float:
    """A stated one replaces the implied one, but DeepSeek's Qwen3 states a factor that cancels it."""
    implied = 1 + 0.1 * math.log(max(stretch, 1))
    stated = source.positive("rope.scaling.yarn_attn_factor", implied)
    return 1.0 if math.isclose(stated * implied, 1, rel_tol=1e-6) else stated


def _yarn_ramp(source: Source, columns: int, base: float, truncate: bool) -> NDArray[np.float64]:
    """How far each pair is stretched: 0 if it turned often in the original context, 1 if rarely."""
    context = original_context(source)
    if base <= 1:
        raise ModelFileError(f"YaRN needs {source.key('rope.freq_base')} above 1, not {base}")

    def pair_that_makes(turns: float) -> float:
        return columns / 2 * math.log(context / (2 * math.pi * turns), base)

    first = pair_that_makes(source.positive("rope.scaling.yarn_beta_fast", 32.0))
    last = pair_that_makes(source.positive("rope.scaling.yarn_beta_slow", 1.0))
    if truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, columns - 1)
    return np.clip((np.arange(columns // 2) - first) / max(last - first, 1e-3), 0, 1)
