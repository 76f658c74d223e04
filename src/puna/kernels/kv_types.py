"""The forms in which the cache can keep a head's key or value.

A head is encoded as a row of bytes. A page of values is its slots' rows, one after another. A page
of keys interleaves them a unit at a time, so that a vector holds one column of 16 slots.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from puna.graph.batch import PAGE_TOKENS
from puna.jit.arithmetic import fma, fold, from_half, maximum, minimum, nearest_integer, to_half
from puna.jit.control import loop, vectors
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, Type, f32, i8, i32, u8, u16
from puna.jit.values import Index, Value, table, where

LONGEST_ROTATION = 128


class CacheType(ABC):
    """Whatever it is given, it stores finite numbers, so that a weight of zero really hides a slot."""

    columns: int  # In a block.
    size: int  # Of a block, in bytes.
    halves: int  # So many of a block's first units are two bytes long, and the others one.

    def row_bytes(self, columns: int) -> int:
        return -(-columns // self.columns) * self.size

    def rotate(self, floats: Pointer, columns: int) -> None:  # noqa: B027
        """In place, into the basis in which the cache keeps a head, or back: it is its own inverse."""

    @abstractmethod
    def encode(self, floats: Pointer, columns: int) -> Iterator[tuple[Index, Value]]:
        """The parts of the row: an offset in bytes, and the unit or vector of units that goes there."""

    @abstractmethod
    def decode_row(self, row: Pointer, column: int) -> Value:
        """The vector at a column, counted from the start of some block."""

    @abstractmethod
    def decode_columns(
        self, page: Pointer, columns: int, slots: Sequence[Index]
    ) -> Iterator[tuple[Index, list[Value]]]:
        """Each column of an interleaved page, as the vectors that start at these slots."""


def interleaved(page: Pointer, offset: Index, unit: Type) -> Pointer:
    """Where a page of keys has, for all its slots, the unit at this offset of a row."""
    return (page + offset * PAGE_TOKENS).view(unit)


class F16(CacheType):
    columns, size, halves = LANES, 2 * LANES, LANES

    def encode(self, floats: Pointer, columns: int) -> Iterator[tuple[Index, Value]]:
        for column, count in vectors(columns):
            yield 2 * column, to_half(floats.vector(column, count))

    def decode_row(self, row: Pointer, column: int) -> Value:
        return from_half(row.view(u16).vector(column))

    def decode_columns(
        self, page: Pointer, columns: int, slots: Sequence[Index]
    ) -> Iterator[tuple[Index, list[Value]]]:
        for column in loop(columns):
            yield column, [from_half(interleaved(page, 2 * column, u16).vector(slot)) for slot in slots]


class Scaled(CacheType):
    """Blocks of 32 columns, rounded as GGUF rounds weights: a half for a scale, then signed integers."""

    columns, halves = 2 * LANES, 1

    @abstractmethod
    def scale_for(self, highest: Value, lowest: Value) -> Value: ...

    @abstractmethod
    def pack(self, low: Value, high: Value) -> list[Value]:
        """The bytes for a block's two vectors, which are already divided by the scale."""

    @abstractmethod
    def unpack(self, codes: Pointer, stride: int, half: int, scale: Value) -> Value:
        """A vector of the block's first or second half. `stride` is the distance between bytes 0 and 16."""

    def rotate(self, floats: Pointer, columns: int) -> None:
        """A Walsh-Hadamard transform. It spreads a head's few large columns, which would set the scales."""
        length = math.gcd(columns, LONGEST_ROTATION)
        for start in loop(0, columns, length):
            parts = [_mix_lanes(floats.vector(start + column)) for column in range(0, length, LANES)]
            for bit in range(len(parts).bit_length() - 1):
                partners = [parts[index ^ 1 << bit] for index in range(len(parts))]
                parts = [
                    partners[n] - own if n >> bit & 1 else partners[n] + own for n, own in enumerate(parts)
                ]
            for index, part in enumerate(parts):
                floats[start + index * LANES] = part * length**-0.5

    def encode(self, floats: Pointer, columns: int) -> Iterator[tuple[Index, Value]]:
        for block in loop(columns // self.columns):
            low, high = (floats.vector(block * self.columns + start) for start in (0, LANES))
            stored = to_half(
                self.scale_for(fold(maximum(low, high), maximum), fold(minimum(low, high), minimum))
            )
            yield block * self.size, stored
            scale = from_half(stored)
            inverse = where(scale.equals(0), 0, 1 / scale)
            for index, codes in enumerate(self.pack(low * inverse, high * inverse)):
                yield block * self.size + (2 + index * LANES), codes

    def decode_row(self, row: Pointer, column: int) -> Value:
        block = row + column // self.columns * self.size
        return self.unpack(block + 2, LANES, column // LANES % 2, from_half(block.view(u16)[0].splat()))

    def decode_columns(
        self, page: Pointer, columns: int, slots: Sequence[Index]
    ) -> Iterator[tuple[Index, list[Value]]]:
        for block in loop(columns // self.columns):
            scales = [from_half(interleaved(page, block * self.size, u16).vector(slot)) for slot in slots]
            for place in loop(LANES):
                codes = interleaved(page, block * self.size + 2 + place, u8)
                for half in range(2):
                    decoded = [
                        self.unpack(codes + slot, LANES * PAGE_TOKENS, half, scale)
                        for slot, scale in zip(slots, scales, strict=True)
                    ]
                    yield block * self.columns + place + half * LANES, decoded


def _mix_lanes(x: Value) -> Value:
    for bit in (1, 2, 4, 8):
        signs = table((-1 if lane & bit else 1 for lane in range(LANES)), f32)
        x = fma(x, signs, x.shuffle(lane ^ bit for lane in range(LANES)))
    return x


def _rounded(x: Value, least: int, most: int) -> Value:
    return nearest_integer(minimum(maximum(x, least), most))


class Q8_0(Scaled):
    size = 34

    def scale_for(self, highest: Value, lowest: Value) -> Value:
        return maximum(highest, -lowest) / 127

    def pack(self, low: Value, high: Value) -> list[Value]:
        return [_rounded(each, -127, 127).to(i8) for each in (low, high)]

    def unpack(self, codes: Pointer, stride: int, half: int, scale: Value) -> Value:
        return codes.view(i8).vector(half * stride).to(i32).to(f32) * scale


class Q4_0(Scaled):
    size = 18

    def scale_for(self, highest: Value, lowest: Value) -> Value:
        return where(highest > -lowest, highest, lowest) / -8  # The range reaches further below zero.

    def pack(self, low: Value, high: Value) -> list[Value]:
        return [(_rounded(low, -8, 7) & 15 | _rounded(high, -8, 7) << 4).to(i8)]

    def unpack(self, codes: Pointer, stride: int, half: int, scale: Value) -> Value:
        both = codes.view(i8).vector().to(i32)
        return (both >> 4).to(f32) * scale if half else (both << 28).to(f32) * (scale * 2.0**-28)


CACHE_TYPES: dict[str, CacheType] = {"f16": F16(), "q8_0": Q8_0(), "q4_0": Q4_0()}
