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
    16 columns, and then of each 32. If `paired`, each 16 columns have two such sums, times `sum_factor`:
    one of the first halves of their quads, and one of the second halves.
    """

    columns: int
    sum_factor: int = 1
    paired: bool = False

    @property
    def size(self) -> int:
        return 40 if self.columns == 32 else 324 if self.paired else 320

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
        for apart in (1, 2, 2) if self.paired else (1, 1, 1, 1):
            pairs = zip(integers[::2], integers[1::2], strict=True)
            integers = [_add_neighbours(*pair, apart=apart) for pair in pairs]
        for index, sums in enumerate(integers):
            self.sums(block, 16).view(i16)[index * LANES] = (sums * self.sum_factor).to(i16)
        if not self.paired:
            self.sums(block, 32).view(i16)[0] = _add_neighbours(integers[0]).to(i16)


def _add_neighbours(*vectors: Value, apart: int = 1) -> Value:
    """The sum of each two lanes that are so far apart, along one vector or two."""
    firsts = [lane for lane in range(LANES * len(vectors)) if lane // apart % 2 == 0]
    seconds = [lane + apart for lane in firsts]
    return vectors[0].shuffle(firsts, vectors[-1]) + vectors[0].shuffle(seconds, vectors[-1])
