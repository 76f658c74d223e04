"""A checkpoint's tensors as recipes: they are rearranged freely, and read only a few rows at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.formats.blocks import FORMATS
from puna.formats.tensor import StoredTensor

PIECE_SIZE = 1 << 22  # In numbers.


@dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]
    read: Callable[[int, int], NDArray[Any]]  # A start and a stop along the first axis, in any float type.
    format: str | None = None  # If given, it is quantized already, and `read` gives the bytes of such blocks.

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Weight":
        return cls(values.shape, lambda start, stop: values[start:stop])

    def mapped(self, change: Callable[[NDArray[np.float32]], NDArray[Any]]) -> "Weight":
        """`change` keeps the shape, and treats each index of the first axis alike."""
        return Weight(self.shape, lambda start, stop: change(self.read(start, stop).astype(np.float32)))

    def whole(self) -> NDArray[np.float32]:
        """For small tensors."""
        return self.read(0, self.shape[0]).astype(np.float32)

    def pieces(self) -> Iterator[NDArray[Any]]:
        length = self.shape[0]
        step = max(1, PIECE_SIZE // math.prod(self.shape[1:]))
        return (self.read(start, min(start + step, length)) for start in range(0, length, step))

    def equals(self, other: "Weight") -> bool:
        return self.shape == other.shape and all(map(np.array_equal, self.pieces(), other.pieces()))


def as_tensor(name: str, values: NDArray[Any]) -> StoredTensor:
    """Halves stay as they are, since a kernel widens them faster than NumPy."""
    if not (format := {"float16": "F16", "bfloat16": "BF16"}.get(values.dtype.name)):
        return StoredTensor.of(name, values)
    return StoredTensor(name, FORMATS[format], values.shape, np.ravel(values).view(np.uint8))


def stacked(weights: Sequence[Weight]) -> Weight:
    def read(start: int, stop: int) -> NDArray[Any]:
        return np.stack([each.read(0, each.shape[0]) for each in weights[start:stop]])

    return Weight((len(weights), *weights[0].shape), read)


def row_halves(weight: Weight) -> tuple[Weight, Weight]:
    """The two matrices that one holds, the first above the second. Likewise for a stack of matrices."""
    *stack, both, columns = weight.shape
    rows = both // 2

    def half(first: int) -> Weight:
        def read(start: int, stop: int) -> NDArray[Any]:
            if stack:
                return weight.read(start, stop)[..., first : first + rows, :]
            return weight.read(first + start, first + stop)

        return Weight((*stack, rows, columns), read)

    return half(0), half(rows)


def with_adjacent_pairs(weight: Weight, head_size: int) -> Weight:
    """transformers rotates a head's row i with its row i + half. Move each such pair side by side."""

    def read(start: int, stop: int) -> NDArray[Any]:
        first, last = start - start % head_size, stop + -stop % head_size
        heads = weight.read(first, last)
        paired = heads.reshape(-1, 2, head_size // 2, *heads.shape[1:]).swapaxes(1, 2).reshape(heads.shape)
        return paired[start - first : stop - first]

    return Weight(weight.shape, read)
