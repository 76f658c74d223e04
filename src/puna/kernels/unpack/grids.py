"""Formats in which an index chooses four or eight weights at once from a grid of points."""

from functools import cache
from typing import ClassVar

import numpy as np

from puna.jit.arithmetic import from_half
from puna.jit.pointers import Pointer
from puna.jit.trace import target
from puna.jit.types import i32, u16, u32
from puna.jit.values import Value
from puna.kernels.panels import Block
from puna.kernels.unpack.base import Quantized, bits, spread_bits
from puna.kernels.unpack.tables import codebook


@cache
def _grid(format_name: str) -> tuple[list[int], list[int]]:
    """The levels that a coordinate can take, and each point as a word of their numbers.

    A point's first four coordinates are the low halves of the word's bytes, and any others the high.
    """
    book = codebook(format_name)
    book.init_grid()
    numbers = np.searchsorted(book.grid_map, book.grid.reshape(book.grid_shape))
    column = np.arange(numbers.shape[1])
    return list(book.grid_map), (numbers << column % 4 * 8 + column // 4 * 4).sum(axis=1).tolist()


class Grid(Quantized):
    """A weight is a level of the point's, changed by a flag: negated, unless a format says otherwise."""

    point_quads: ClassVar[int] = 2
    unit: ClassVar[float]  # What makes the levels and the group scales whole numbers.

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        levels, words = _grid(type(self).__name__)
        self._points = Pointer.to_constants("grid", words, u32)
        self._gathered: dict[int, Value] = {}
        if not target().gathers:  # LLVM shares no load, nor the work on it, across the stores of indices.
            self.read = cache(block.read)
        padded = levels + levels[:1] * (8 - len(levels))
        self._bytes = [self.weight(level, flag) + self.bias for flag in (0, 1) for level in padded]

    def point(self, number: int) -> Value:
        raise NotImplementedError

    def flags(self, index: int) -> Value:
        """The flags of quad `index`, as bit 3 of each byte."""
        return spread_bits(self.read("signs", index // 8), index % 8 * 4, to=3)

    def weight(self, level: int, flag: int) -> int:
        return -level if flag else level

    def quad(self, index: int) -> Value:
        number, half = divmod(index, self.point_quads)
        if number not in self._gathered:
            gather = Pointer.gather if target().gathers else Pointer.gather_by_loads
            self._gathered[number] = gather(self._points, self.point(number))
        levels = bits(self._gathered[number], 4 * half, 3)
        return target().look_up(self._bytes, levels | self.flags(index))

    def scale(self) -> Value:
        return super().scale() * self.unit

    def group_scale(self, group: int) -> Value:
        return _odd(self.number("scales", group, 4))


def _odd(number: Value) -> Value:
    return (number + number + 1).view(i32)


def _with_parity(sevens: Value) -> Value:
    """Bytes of seven signs, given the eighth, which makes the count of negatives even."""
    folded = sevens ^ sevens << 4 & 0xF0F0F0F0
    folded ^= folded << 2
    return sevens | (folded ^ folded << 1) & 0x80808080


def _packed_signs(words: Value, index: int) -> Value:
    """The flags of a quad, from a word that starts with four times seven signs."""
    sevens = words & 0x7F | words << 1 & 0x7F00 | words << 2 & 0x7F0000 | words << 3 & 0x7F000000
    return spread_bits(_with_parity(sevens), index % 8 * 4, to=3)


class IQ2_XXS(Grid):
    """A group is a word of four indices, then one of signs and a scale."""

    largest, bias, unit = 86, 43, 1 / 8

    def point(self, number: int) -> Value:
        return self.number("qs", number // 4 * 8 + number % 4, 8)

    def flags(self, index: int) -> Value:
        return _packed_signs(self.read("qs", index // 8 * 2 + 1), index)

    def group_scale(self, group: int) -> Value:
        return _odd(self.read("qs", 2 * group + 1) >> 28)


class IQ2_XS(Grid):
    """Each 16 bits are an index of nine and seven signs."""

    group, largest, bias, unit = 16, 86, 43, 1 / 8

    def point(self, number: int) -> Value:
        return self.number("qs", number, 16) & 511

    def flags(self, index: int) -> Value:
        sevens = self.read("qs", index // 4) >> 9 & 0x7F007F
        return spread_bits(_with_parity(sevens), index // 2 % 2 * 16 + index % 2 * 4, to=3)


class IQ2_S(Grid):
    group, largest, bias, unit = 16, 86, 43, 1 / 8

    def point(self, number: int) -> Value:
        return self.number("qs", number, 8) | self.number("qh", number, 2) << 8


class IQ3_XXS(Grid):
    point_quads, largest, bias, unit = 1, 124, 62, 1 / 4

    def point(self, number: int) -> Value:
        return self.number("qs", number, 8)

    def flags(self, index: int) -> Value:
        return _packed_signs(self.read("signs", index // 8), index)

    def group_scale(self, group: int) -> Value:
        return _odd(self.read("signs", group) >> 28)


class IQ3_S(Grid):
    point_quads, largest, bias, unit = 1, 30, 15, 1.0

    def point(self, number: int) -> Value:
        return self.number("qs", number, 8) | self.number("qh", number, 1) << 8


class IQ1_S(Grid):
    """The flag moves a level by an eighth. A group's 16 bits are four indices' tops, a scale and a flag."""

    largest, bias, unit = 18, 9, 1 / 8

    def weight(self, level: int, flag: int) -> int:
        return 8 * level + (-1 if flag else 1)

    def point(self, number: int) -> Value:
        return self.number("qs", number, 8) | (self.number("qh", number // 4, 16) >> number % 4 * 3 & 7) << 8

    def flags(self, index: int) -> Value:
        return self._flag_everywhere(index // 8 * 16 + 15)

    def group_scale(self, group: int) -> Value:
        return _odd(self.number("qh", group, 16) >> 12 & 7)

    def _flag_everywhere(self, bit: int) -> Value:
        return (self.read("qh", bit // 32).view(i32) << 31 - bit % 32 >> 31).view(u32) & 0x08080808


class IQ1_M(IQ1_S):
    """Each point has a flag. Each 16 bits of scales are four of a group's, and a quarter of the block's."""

    group = 16

    def point(self, number: int) -> Value:
        return self.number("qs", number, 8) | (self.number("qh", number, 4) & 7) << 8

    def flags(self, index: int) -> Value:
        return self._flag_everywhere(index // 2 * 4 + 3)

    def scale(self) -> Value:
        a, b, c, d = (self.number("scales", 4 * quarter + 3, 4) << 4 * quarter for quarter in range(4))
        return from_half((a | b | c | d).to(u16)) * self.unit

    def group_scale(self, group: int) -> Value:
        return _odd(self.number("scales", group // 4, 16) >> group % 4 * 3 & 7)
