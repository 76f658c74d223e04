"""Matrices of 8-bit floats, with a scale for each block or one for the whole."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.convert.weights import Weight

FP8 = "F8_E4M3"


def byte_offsets(path: Path) -> dict[str, int]:
    """Where each tensor starts in a sound safetensors file. The library cannot give NumPy this type."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return {name: 8 + length + entry["data_offsets"][0] for name, entry in header.items()}


def scaled_matrix(
    path: Path, offset: int, shape: tuple[int, ...], scales: Weight, block: tuple[int, ...]
) -> Weight:
    """The last block of a row or a column may be cut short."""
    from ml_dtypes import float8_e4m3fn  # Slow to load, for work that reads only GGUF.

    columns, meanings = shape[1], np.arange(256, dtype=np.uint8).view(float8_e4m3fn).astype(np.float32)

    def read(start: int, stop: int) -> NDArray[Any]:
        codes = np.fromfile(path, np.uint8, (stop - start) * columns, offset=offset + start * columns)
        by_row = scales.whole().reshape(-(-shape[0] // block[0]), -1)[np.arange(start, stop) // block[0]]
        values: NDArray[Any] = meanings.take(codes).reshape(-1, columns)
        values *= by_row.take(np.arange(columns) // block[1], axis=1)
        return values

    return Weight(shape, read)
