"""What every quantized format unpacks to, and the bit operations that they share."""

from typing import ClassVar

from puna.jit.arithmetic import from_half
from puna.jit.types import LANES, i32, u8, u32
from puna.jit.values import Value, constant, where, zeros
from puna.kernels.panels import Block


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

    def number(self, field: str, index: int, width: int) -> Value:
        """Number `index` of those of `width` bits that a field packs, lowest first."""
        word, place = divmod(index, 32 // width)
        return self.read(field, word).to(u32) >> place * width & (1 << width) - 1

    def two_bits(self, index: int) -> Value:
        """A quad of the layout in which 32 bytes hold four runs of 32 columns."""
        return bits(self.read("qs", index // 32 * 8 + index % 8), index // 8 % 4 * 2, 2)

    def four_bits(self, index: int) -> Value:
        """A quad of the layout in which 16 bytes hold two runs of 16 columns."""
        return bits(self.read("qs", index // 8 * 4 + index % 4), index // 4 % 2 * 4, 4)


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
