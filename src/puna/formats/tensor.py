"""A tensor as a file stores it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from puna.formats.blocks import BlockFormat


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """`shape` is in NumPy's order, the reverse of GGUF's: a matrix is (rows, columns)."""

    name: str
    format: BlockFormat
    shape: tuple[int, ...]
    data: NDArray[np.uint8]  # Flat and read-only; a view that keeps the file's mapping alive.

    def to_floats(self) -> NDArray[np.float32]:
        if self.format.name == "F32":
            return self.data.view(np.float32).reshape(self.shape)
        import gguf  # Slow to import, and most models never get here.

        rows = self.data.reshape(*self.shape[:-1], -1)
        return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType(self.format.type_id)), np.float32)

    def release(self) -> None:
        """Say that the bytes are copied elsewhere. They stay readable, but need not stay in memory."""
