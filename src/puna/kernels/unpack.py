"""What the bits of each format mean."""

from collections.abc import Callable
from typing import ClassVar

from puna.jit.arithmetic import from_half
from puna.jit.types import LANES, f32, i32, u8, u32
from puna.jit.values import Value, constant, where, zeros
from puna.kernels.panels import Block

FLOAT_FORMATS: dict[str, Callable[[Value], Value]] = {
    "F32": lambda bits: bits.view(f32),
    "F16": from_half,
    "BF16": lambda bits: (bits.to(u32) << 16).view(f32),
}


class Quantized:
    """A block of 16 rows, one to a lane, in which the weight of a column is

        scale * group_scale * (byte - bias) + offset * group_offset

    Blocks of 32 columns are a single group, whose two factors are 1.
    """

    group: ClassVar[int] = 32  # Columns that share a group scale.
    largest: ClassVar[int | None]  # The largest byte, or None if the bytes are signed.
    bias: ClassVar[int] = 0
    has_offset: ClassVar[bool] = False  # A format with an offset has no bias.

    def __init__(self, block: Block) -> None:
        self.read = block.read

    def quad(self, index: int) -> Value:
        """The bytes of the four columns from `4 * index` on."""
        raise NotImplementedError

    def scale(self) -> Value:
        return from_half(self.read("d"))

    def offset(self) -> Value:
        return zeros()

    def group_scale(self, group: int) -> Value:
        return constant(1, i32 * LANES)

    def group_offset(self, group: int) -> Value:
        return constant(1, i32 * LANES)


def bits(words: Value, first: int, count: int, to: int = 0) -> Value:
    """In each byte, keep `count` bits from `first` on, moved to start at bit `to`."""
    moved = words if first == to else words >> first - to if first > to else words << to - first
    return moved & 0x01010101 * ((1 << count) - 1 << to)


def byte(words: Value, index: int) -> Value:
    zero = 4 * LANES
    picks = [each for lane in range(LANES) for each in (4 * lane + index, zero, zero, zero)]
    return words.view(u8).shuffle(picks, zeros(u32).view(u8)).view(i32)


def signed_byte(words: Value, index: int) -> Value:
    return words.view(i32) << 24 - 8 * index >> 24


def spread_bits(words: Value, first: int, to: int) -> Value:
    """Four bits of each word from `first` on, as bit `to` of its four bytes."""
    picks = [4 * lane + first // 8 for lane in range(LANES) for _ in range(4)]
    chosen = words.view(u8).shuffle(picks).view(u32) & 0x08040201 << first % 8
    return where(chosen.view(u8).equals(0), 0, constant(1 << to, u8 * (4 * LANES))).view(u32)


class Q4_0(Quantized):
    largest, bias = 15, 8

    def quad(self, index: int) -> Value:
        return bits(self.read("qs", index % 4), index // 4 * 4, 4)


class Q5_0(Q4_0):
    largest, bias = 31, 16

    def quad(self, index: int) -> Value:
        return super().quad(index) | spread_bits(self.read("qh"), 4 * index, to=4)


class Q8_0(Quantized):
    largest = None

    def quad(self, index: int) -> Value:
        return self.read("qs", index)


class Q4_K(Quantized):
    largest, has_offset = 15, True

    def quad(self, index: int) -> Value:
        group, place = divmod(index, 8)
        return bits(self.read("qs", group // 2 * 8 + place), group % 2 * 4, 4)

    def offset(self) -> Value:
        return -from_half(self.read("dmin"))

    def group_scale(self, group: int) -> Value:
        return self._six_bits(group, word=0)

    def group_offset(self, group: int) -> Value:
        return self._six_bits(group, word=1)

    def _six_bits(self, group: int, word: int) -> Value:
        """The first four groups have a byte each. The rest share its top bits and the third word."""
        own = self.read("scales", word)
        if group < 4:
            return byte(bits(own, 0, 6), group)
        return byte(bits(self.read("scales", 2), 4 * word, 4) | bits(own, 6, 2, to=4), group - 4)


class Q5_K(Q4_K):
    largest = 31

    def quad(self, index: int) -> Value:
        group, place = divmod(index, 8)
        return super().quad(index) | bits(self.read("qh", place), group, 1, to=4)


class Q6_K(Quantized):
    group, largest, bias = 16, 63, 32

    def quad(self, index: int) -> Value:
        half, quarter, place = index // 32, index // 8 % 4, index % 8
        low = bits(self.read("ql", 16 * half + quarter % 2 * 8 + place), quarter // 2 * 4, 4)
        return low | bits(self.read("qh", 8 * half + place), 2 * quarter, 2, to=4)

    def group_scale(self, group: int) -> Value:
        return signed_byte(self.read("scales", group // 4), group % 4)


QUANTIZED_FORMATS: dict[str, type[Quantized]] = {
    each.__name__: each for each in (Q4_0, Q5_0, Q8_0, Q4_K, Q5_K, Q6_K)
}
