"""From floats to the bytes of a block format."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_Q8_0_BLOCK = np.dtype([("d", np.float16), ("qs", np.int8, 32)])
# Adding this and truncating rounds halves away from zero. With 0.5 itself, 0.49999997 would become 1.
_ALMOST_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def _q8_0(values: Floats) -> NDArray[Any]:
    blocks = values.reshape(-1, 32)
    # NumPy finds a maximum several times faster down long columns than along short rows.
    scales = np.abs(blocks.T, order="C").max(axis=0) / np.float32(127)
    with np.errstate(divide="ignore", over="ignore"):
        inverses = 1 / scales
    inverses[np.isinf(inverses)] = 0
    scaled = blocks * inverses[:, None]
    scaled += np.copysign(_ALMOST_HALF, scaled)
    encoded = np.empty(len(blocks), _Q8_0_BLOCK)
    encoded["d"], encoded["qs"] = scales, scaled.astype(np.int8)
    return encoded


ENCODERS: dict[str, Callable[[Floats], NDArray[Any]]] = {
    "F32": lambda values: values,
    "F16": lambda values: values.astype(np.float16),
    "BF16": lambda values: values.astype(ml_dtypes.bfloat16),
    "Q8_0": _q8_0,
}
# The magnitude from which a format would store an infinity.
LIMITS = {"F32": np.inf, "F16": 65520.0, "BF16": 2.0**128 - 2.0**119, "Q8_0": 65520.0 * 127}
