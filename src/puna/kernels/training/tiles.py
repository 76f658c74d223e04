"""Squares of 32 by 32 weights as floats, read straight from a matrix of any format."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from puna.formats.blocks import BlockFormat
from puna.jit.arithmetic import minimum
from puna.jit.control import loop, when
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, f32
from puna.jit.values import Value
from puna.kernels.panels import unit_of
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS
from puna.kernels.unpack.base import byte, signed_byte

SIDE = 32


@dataclass(frozen=True)
class Matrix:
    """Where a tile reaches past its edge, the numbers mean nothing."""

    format: BlockFormat
    start: Pointer
    row_bytes: Value
    rows: Value
    columns: Value

    def unpack(self, row: Value, column: Value, out: Pointer, spare: Pointer, *, transposed: bool) -> None:
        """The tile with this corner. `spare` has room for another."""
        is_float = self.format.name in FLOAT_FORMATS
        read = self._read_floats if is_float else self._read_blocks_transposed
        if transposed == is_float:
            read(row, column, spare)
            _transpose(spare, out)
        else:
            read(row, column, out)

    def _row(self, number: Value) -> Pointer:
        return self.start + minimum(number, self.rows - 1) * self.row_bytes

    def _read_floats(self, row: Value, column: Value, out: Pointer) -> None:
        widen = FLOAT_FORMATS[self.format.name]
        for line in loop(SIDE):
            stored = self._row(row + line).view(unit_of(self.format.size)) + column
            for first in range(0, SIDE, LANES):
                left = self.columns - column - first
                with when(left >= LANES):
                    out[line * SIDE + first] = widen(stored.vector(first))
                with when(left < LANES):
                    for place in loop(left):
                        out[line * SIDE + first + place] = widen(stored[first + place].splat()).lane(0)

    def _read_blocks_transposed(self, row: Value, column: Value, out: Pointer) -> None:
        format = self.format
        for first in loop(0, SIDE, LANES):
            offset = column // format.columns * format.size
            starts = [self._row(row + first + lane) + offset for lane in range(LANES)]
            for start in starts:
                start.prefetch(SIDE * self.row_bytes, level=2)
            for part in range(0, format.columns, SIDE):
                with when((column % format.columns).equals(part)):
                    _unpack_part(_BlocksOfRows(format, starts), part, out + first)


@dataclass(frozen=True)
class _BlocksOfRows:
    """Blocks as the file has them, one to a lane."""

    format: BlockFormat
    starts: Sequence[Pointer]
    words: dict[tuple[str, int], Value] = field(default_factory=dict)

    def read(self, field: str, index: int = 0) -> Value:
        if (field, index) not in self.words:
            offset, size = self.format.locate(field)
            words = [(start + offset).view(unit_of(size))[index].splat() for start in self.starts]
            joined = words[0]
            for lane in range(1, LANES):
                joined = joined.shuffle(
                    [LANES if each == lane else each for each in range(LANES)], words[lane]
                )
            self.words[field, index] = joined
        return self.words[field, index]


def _unpack_part(stored: _BlocksOfRows, first: int, out: Pointer) -> None:
    block = QUANTIZED_FORMATS[stored.format.name](stored)
    pick = signed_byte if block.largest is None else byte
    for start in range(first, first + SIDE, 4):
        if start == first or start % block.group == 0:
            scale = block.scale() * block.group_scale(start // block.group).to(f32)
            offset = block.offset() * block.group_offset(start // block.group).to(f32)
        quad = block.quad(start // 4)
        for place in range(4):
            weights = scale * (pick(quad, place) - block.bias).to(f32)
            out[(start + place - first) * SIDE] = weights + offset if block.has_offset else weights


def _transpose(tile: Pointer, out: Pointer) -> None:
    """Eight by eight, with the shuffles that are one instruction each on x86."""
    singles = [(0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)]
    pairs = [(0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)]
    halves = [(0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)]
    for row in loop(0, SIDE, 8):
        for column in loop(0, SIDE, 8):
            corner, mirrored = tile + (row * SIDE + column), out + (column * SIDE + row)
            lines = [corner.vector(n * SIDE, 8).shuffle(range(8)) for n in range(8)]
            lines = [lines[n].shuffle(picks, lines[n + 1]) for n in (0, 2, 4, 6) for picks in singles]
            lines = [lines[n].shuffle(picks, lines[n + 2]) for n in (0, 1, 4, 5) for picks in pairs]
            lines = [lines[n].shuffle(picks, lines[n + 4]) for picks in halves for n in range(4)]
            for number, line in enumerate(lines):
                mirrored[number * SIDE] = line
