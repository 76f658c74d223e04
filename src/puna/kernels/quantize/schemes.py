"""For each format that Puna writes, what there is to choose, and where each bit of the choice goes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from puna.kernels.quantize.codebooks import Codebook, Even, Uneven
from puna.kernels.quantize.grid import Grid


class Bits(NamedTuple):
    """The next `length` bits of a number, lowest first, go to that bit of that byte of a field."""

    length: int
    field: str
    byte: int
    bit: int = 0


Places = Callable[[int], list[Bits]]  # Of the number that belongs to a column, or to a group.


@dataclass(frozen=True)
class Scheme:
    """A weight is `d * scale * level + m * offset`, where a group has one whole scale and offset."""

    codebook: Codebook
    codes: Places
    group: int = 32
    has_offset: bool = False
    # The rest is for blocks of several groups. Their offsets have the scales' range, and only ever subtract.
    scales: range = range(1, 2)
    scale_codes: Places | None = None
    offset_codes: Places | None = None
    signed_scale_codes: bool = False  # Otherwise they count from the first of `scales`.
    unit: float = 1  # A factor of `d` that the format implies.


def _nibble(column: int) -> list[Bits]:
    return [Bits(4, "qs", column // 32 * 16 + column % 16, column // 16 % 2 * 4)]


def _five_bits(column: int) -> list[Bits]:
    return [*_nibble(column), Bits(1, "qh", 0, column)]


def _two_bits(column: int, field: str = "qs") -> list[Bits]:
    return [Bits(2, field, column // 128 * 32 + column % 32, column // 32 % 4 * 2)]


def _q3_k(column: int) -> list[Bits]:
    return [*_two_bits(column), Bits(1, "hmask", column % 32, column // 32)]


def _q3_k_scale(group: int) -> list[Bits]:
    return [Bits(4, "scales", group % 8, group // 8 * 4), Bits(2, "scales", 8 + group % 4, group // 4 * 2)]


def _q4_k(column: int) -> list[Bits]:
    return [Bits(4, "qs", column // 64 * 32 + column % 32, column // 32 % 2 * 4)]


def _q5_k(column: int) -> list[Bits]:
    return [*_q4_k(column), Bits(1, "qh", column % 32, column // 32)]


def _q6_k(column: int) -> list[Bits]:
    return [Bits(4, "ql", column // 128 * 64 + column % 64, column // 64 % 2 * 4), *_two_bits(column, "qh")]


def _six_bits(word: int) -> Places:
    """The first four groups have a byte each. The rest share its top bits and the third word."""

    def places(group: int) -> list[Bits]:
        own = 4 * word + group % 4
        shared = [Bits(4, "scales", 8 + group % 4, 4 * word), Bits(2, "scales", own, 6)]
        return [Bits(6, "scales", own)] if group < 4 else shared

    return places


def _iq4_xs_scale(group: int) -> list[Bits]:
    return [Bits(4, "scales_l", 0, 4 * group), Bits(2, "scales_h", 0, 2 * group)]


def _iq2_xxs(column: int) -> list[Bits]:
    """Eight columns all give the same point. The last one's sign follows from the others."""
    group, point, place = column // 32, column // 8 % 4, column % 8
    sign = [Bits(1, "qs", 8 * group + 4, 7 * point + place)] if place < 7 else []
    return [Bits(8, "qs", 8 * group + point), *sign]


def _in_bytes(field: str, count: int = 8, bit: int = 0) -> Places:
    return lambda index: [Bits(count, field, index, bit)]


SCHEMES = {
    "Q4_0": Scheme(Even(-8, 7), _nibble),
    "Q4_1": Scheme(Even(0, 15), _nibble, has_offset=True),
    "Q5_0": Scheme(Even(-16, 15), _five_bits),
    "Q5_1": Scheme(Even(0, 31), _five_bits, has_offset=True),
    "Q8_0": Scheme(Even(-127, 127), _in_bytes("qs")),
    "Q2_K": Scheme(
        Even(0, 3), _two_bits, 16, True, range(16), _in_bytes("scales", 4), _in_bytes("scales", 4, 4)
    ),
    "Q3_K": Scheme(Even(-4, 3), _q3_k, 16, False, range(-32, 32), _q3_k_scale),
    "Q4_K": Scheme(Even(0, 15), _q4_k, 32, True, range(64), _six_bits(0), _six_bits(1)),
    "Q5_K": Scheme(Even(0, 31), _q5_k, 32, True, range(64), _six_bits(0), _six_bits(1)),
    "Q6_K": Scheme(
        Even(-32, 31), _q6_k, 16, False, range(-128, 128), _in_bytes("scales"), signed_scale_codes=True
    ),
    "IQ4_NL": Scheme(Uneven(), _nibble),
    "IQ4_XS": Scheme(Uneven(), _nibble, 32, False, range(-32, 32), _iq4_xs_scale),
    "IQ2_XXS": Scheme(
        Grid(),
        _iq2_xxs,
        32,
        False,
        range(1, 32, 2),
        lambda group: [Bits(4, "qs", 8 * group + 7, 4)],
        unit=1 / 8,
    ),
}
