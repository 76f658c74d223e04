"""The instruction sets of x86-64. Their byte products multiply unsigned by signed."""

from collections.abc import Sequence
from typing import ClassVar

from puna.jit.function import current
from puna.jit.isa import ByteDot, InstructionSet, NativeHalves, Tile
from puna.jit.types import LANES, i8, i16, i32, u8, u32
from puna.jit.values import Value, constant, table, where


class PairedByteDot(ByteDot):
    """Without VNNI, products come summed in pairs as 16 bits. They stay so for as long as they fit."""

    sums_pairs = True

    def __init__(self, isa: InstructionSet, largest: int | None, total: Value, scale: Value | None) -> None:
        assert isinstance(isa, Avx2)
        self.x86, self.largest, self.total = isa, largest, total
        self.multiplier = constant(0x10001, i32 * LANES) if scale is None else scale
        self.room = 32767 // (2 * 127 * (largest or 128))
        self.pairs: Value | None = None
        self.added = 0

    @staticmethod
    def prepare_scale(scale: Value) -> Value:
        return scale.view(i16).shuffle([lane & ~1 for lane in range(2 * LANES)]).view(i32)

    def start_from(self, pairs: Value) -> None:
        self.pairs, self.room = pairs.view(i16), 4

    def add(self, weights: Value, activations: Value) -> None:
        weights, activations = weights.view(i8), activations.view(i8)
        if self.largest is None:
            weights, activations = abs(weights), self.x86.copy_sign(activations, weights)
        pairs = self.x86.native(self.x86.multiply_bytes, i16, weights, activations)
        self.pairs = pairs if self.pairs is None else self.pairs + pairs
        self.added += 1
        if self.added % self.room == 0:
            self.result()

    def result(self) -> Value:
        if self.pairs is not None:
            self.total = self.x86.dot_pairs(self.total, self.pairs, self.multiplier)
            self.pairs = None
        return self.total


class Avx2(NativeHalves):
    name = "avx2"
    needs = frozenset({"avx2", "fma", "f16c"})
    register_lanes = 8
    byte_tile = Tile(1, 4)
    direct_tiles: ClassVar[tuple[Tile, ...]] = (Tile(1, 1), Tile(1, 2))
    memory_streams = 4
    float_tile = Tile(1, 6)
    byte_dot: ClassVar[type[ByteDot]] = PairedByteDot
    multiply_bytes: ClassVar[str] = "llvm.x86.avx2.pmadd.ub.sw"
    multiply_pairs: ClassVar[str] = "llvm.x86.avx2.pmadd.wd"
    shuffle_bytes: ClassVar[str] = "llvm.x86.avx2.pshuf.b"

    def dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        return total + self.native(self.multiply_pairs, i32, left.view(i16), right.view(i16))

    def look_up(self, entries: Sequence[int], nibbles: Value) -> Value:
        return self.native(self.shuffle_bytes, u8, table([*entries] * 4, u8), nibbles.view(u8)).view(u32)

    def copy_sign(self, values: Value, signs: Value) -> Value:
        """Negate the bytes whose sign is negative. Where the sign is zero the result is unused."""
        return self.native("llvm.x86.avx2.psign.b", i8, values, signs)

    def pause(self) -> None:
        current().declare("declare void @llvm.x86.sse2.pause()")
        current().emit("call void @llvm.x86.sse2.pause()")


class Avx512(Avx2):
    name = "avx512"
    needs = Avx2.needs | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
    register_lanes = 16
    byte_tile = Tile(2, 6)
    direct_tiles: ClassVar[tuple[Tile, ...]] = (Tile(2, 1),)
    memory_streams = 1
    gathers = True
    float_tile = Tile(2, 12)
    multiply_bytes = "llvm.x86.avx512.pmaddubs.w.512"
    multiply_pairs = "llvm.x86.avx512.pmaddw.d.512"
    shuffle_bytes = "llvm.x86.avx512.pshuf.b.512"

    def copy_sign(self, values: Value, signs: Value) -> Value:
        # `abs(signs) + signs` is zero where it is used. With a plain zero, LLVM would negate the
        # values once and blend for each vector of signs, in place of one masked subtraction each.
        return where(signs < 0, abs(signs) + signs - values, values)


class Vnni(Avx2):
    byte_dot = ByteDot
    unsigned_weights = gathers = True

    def dot_bytes(self, total: Value, weights: Value, activations: Value) -> Value:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self.register_lanes}"
        return self.native(name, i32, total, weights.view(i8), activations.view(i8))

    def dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        name = f"llvm.x86.avx512.vpdpwssd.{32 * self.register_lanes}"
        return self.native(name, i32, total, left.view(i16), right.view(i16))


class AvxVnni(Vnni):
    name = "avxvnni"
    needs = Avx2.needs | {"avxvnni"}


class Avx512Vnni(Vnni, Avx512):
    name = "avx512vnni"
    needs = Avx512.needs | {"avx512vnni"}
    direct_tiles = (Tile(2, 1), Tile(2, 4), Tile(1, 8))
