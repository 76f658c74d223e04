"""A tensor as a file stores it."""

import mmap
import sys
from contextlib import suppress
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
    mapped_at: tuple[mmap.mmap, int] | None = None  # That mapping, and where in it `data` starts.
    from_file: bool = True  # Otherwise the mapping is plain memory, into which the file was read.

    def to_floats(self) -> NDArray[np.float32]:
        if self.format.name == "F32":
            return self.data.view(np.float32).reshape(self.shape)
        import gguf  # Slow to import, and most models never get here.

        rows = self.data.reshape(*self.shape[:-1], -1)
        return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType(self.format.type_id)), np.float32)

    def release(self, needed_again: bool = True) -> None:
        """Say that the bytes are copied elsewhere, and need not stay in memory."""
        if sys.platform == "win32" or self.mapped_at is None:
            return
        if needed_again and not self.from_file:  # Only a file can give them back.
            return
        mapping, start = self.mapped_at
        # The pages at either end are shared with neighbours, which may still be in use.
        first, last = -(-start // mmap.PAGESIZE), (start + self.data.size) // mmap.PAGESIZE
        if first < last:
            with suppress(OSError):  # It is only advice, and a process that locks its memory refuses it.
                mapping.madvise(mmap.MADV_DONTNEED, first * mmap.PAGESIZE, (last - first) * mmap.PAGESIZE)
