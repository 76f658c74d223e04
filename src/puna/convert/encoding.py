"""From floats to the bytes of a block format."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError, ModelFileError

Floats = NDArray[np.float32]

_Q8_0_BLOCK = np.dtype([("d", np.float16), ("qs", np.int8, 32)])
_SIGN_BIT = np.uint32(1 << 31)
# Adding this and truncating rounds halves away from zero. With 0.5 itself, 0.49999997 would become 1.
_ALMOST_HALF = np.nextafter(np.float32(0.5), np.float32(0)).view(np.uint32)


def _q8_0(values: Floats) -> NDArray[Any]:
    # Floats with no sign are ordered as their bits are, and NumPy compares integers much faster.
    magnitudes = values.view(np.uint32) & ~_SIGN_BIT
    scales = np.maximum.reduceat(magnitudes, np.arange(0, values.size, 32)).view(np.float32) / np.float32(127)
    with np.errstate(divide="ignore", over="ignore"):
        inverses = 1 / scales
    inverses[np.isinf(inverses)] = 0
    scaled = values.reshape(-1, 32) * inverses[:, None]
    scaled += (scaled.view(np.uint32) & _SIGN_BIT | _ALMOST_HALF).view(np.float32)
    encoded = np.empty(len(scales), _Q8_0_BLOCK)
    encoded["d"], encoded["qs"] = scales, scaled.astype(np.int8)
    return encoded


_ENCODERS: dict[str, Callable[[Floats], NDArray[Any]]] = {
    "F32": lambda values: values,
    "F16": lambda values: values.astype(np.float16),
    "BF16": lambda values: values.astype(ml_dtypes.bfloat16),
    "Q8_0": _q8_0,
}
# The magnitude from which a format would store an infinity.
LIMITS = {"F32": np.inf, "F16": 65520.0, "BF16": 2.0**128 - 2.0**119, "Q8_0": 65520.0 * 127}


def encode(tensor: str, values: NDArray[Any], format_name: str) -> NDArray[Any]:
    """`values` are a flat part of `tensor`, of any float type, that fills whole blocks."""
    floats = values.astype(np.float32, copy=False)
    largest = float(np.maximum(floats.max(), -floats.min()))
    if not math.isfinite(largest):
        raise ModelFileError(f"tensor {tensor!r} holds a NaN or an infinity")
    if largest >= LIMITS[format_name]:
        raise InputError(f"tensor {tensor!r} holds {largest:g}, too large for {format_name}; use bf16 or f32")
    if format_name == "F16" and values.dtype == ml_dtypes.bfloat16:
        return _every_bf16_as_f16().take(values.view(np.uint16))  # Four times as fast as NumPy's rounding.
    return _ENCODERS[format_name](floats)


@cache
def _every_bf16_as_f16() -> NDArray[np.float16]:
    with np.errstate(all="ignore"):
        return (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype(np.float16)
