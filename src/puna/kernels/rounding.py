"""Activations rounded to bytes, for the products with quantized weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from puna.jit.arithmetic import fold, maximum, nearest_integer
from puna.jit.control import loop
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, f32, i8, i16, i32
from puna.jit.values import Index, Value, where
from puna.kernels.tasks import LINE_BYTES, rounded_up


@dataclass(frozen=True)
class Rounding:
    """A row is a run of blocks: `columns` bytes of -127 to 127, a float scale, and sums of the bytes.

    A block of 32 has one 32-bit sum, times `sum_factor`. A block of 256 has 16-bit sums of each
    16 columns, and then of each 32.
    """

    columns: int
    sum_factor: int = 1

    @property
    def size(self) -> int:
        return 40 if self.columns == 32 else 320

    def row_bytes(self, width: int) -> int:
        # An odd number of lines, so that neighbouring rows fall in different sets of the cache.
        return rounded_up(width // self.columns * self.size, 2 * LINE_BYTES) + LINE_BYTES

    def quad(self, block: Pointer, index: Index) -> Value:
        return block.view(i32)[index].splat()

    def scale(self, block: Pointer) -> Pointer:
        return (block + self.columns).view(f32)

    def sums(self, block: Pointer, group: int = 16) -> Pointer:
        return (block + (self.columns + (36 if self.columns == 256 and group == 32 else 4))).view(i32)

    def write(self, row: Pointer, width: int, value_at: Callable[[Index], Value]) -> None:
        for index in loop(width // self.columns):
            floats = [value_at(index * self.columns + start) for start in range(0, self.columns, LANES)]
            self._write_block(row + index * self.size, floats)

    def _write_block(self, block: Pointer, floats: list[Value]) -> None:
        # As integers, magnitudes order the same way and NaN is the largest, so it is not lost.
        largest = fold(reduce(maximum, (abs(each).view(i32) for each in floats)), maximum).view(f32)
        self.scale(block)[0] = largest / 127
        inverse = where(largest > 1e-30, 127 / largest, 0)
        integers = [nearest_integer(each * inverse) for each in floats]
        for index, each in enumerate(integers):
            block[index * LANES] = each.to(i8)
        if self.columns == 32:
            self.sums(block)[0] = fold(integers[0] + integers[1]) * self.sum_factor
            return
        while len(integers) > 1:
            integers = [_add_neighbours(*pair) for pair in zip(integers[::2], integers[1::2], strict=True)]
        self.sums(block, 16).view(i16)[0] = integers[0].to(i16)
        self.sums(block, 32).view(i16)[0] = _add_neighbours(integers[0]).to(i16)


def _add_neighbours(*vectors: Value) -> Value:
    """The sum of each two adjacent lanes, along one vector or two."""
    first, lanes = vectors[0], LANES * len(vectors)
    return first.shuffle(range(0, lanes, 2), vectors[-1]) + first.shuffle(range(1, lanes, 2), vectors[-1])
