"""A tensor as a file stores it."""

import math
import mmap
import sys
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from puna.formats.blocks import FORMATS, BlockFormat


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """`shape` is in NumPy's order, the reverse of GGUF's: a matrix is (rows, columns)."""

    name: str
    format: BlockFormat
    shape: tuple[int, ...]
    data: NDArray[np.uint8]  # Flat and read-only; a view that keeps the file's mapping alive.
    mapped_at: tuple[mmap.mmap, int] | None = None  # That mapping, and where in it `data` starts.
    from_file: bool = True  # Otherwise the mapping is plain memory, into which the file was read.

    @classmethod
    def of(cls, name: str, values: ArrayLike) -> "StoredTensor":
        """Numbers that were worked out from a file."""
        floats = np.ascontiguousarray(values, np.float32)
        return cls(name, FORMATS["F32"], floats.shape, floats.reshape(-1).view(np.uint8))

    def part(self, start: int, end: int) -> "StoredTensor":
        """Along the first axis, with no copy."""
        first, last = (self.format.row_bytes(math.prod(self.shape[1:]) * index) for index in (start, end))
        mapped_at = self.mapped_at and (self.mapped_at[0], self.mapped_at[1] + first)
        return replace(
            self, shape=(end - start, *self.shape[1:]), data=self.data[first:last], mapped_at=mapped_at
        )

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
