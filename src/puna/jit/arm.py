"""The instruction set of 64-bit Arm. Its byte product multiplies signed by signed."""

from collections.abc import Sequence

from puna.jit.function import current
from puna.jit.isa import NativeHalves, Tile
from puna.jit.types import LANES, i8, i16, i32, u8, u32
from puna.jit.values import Value, table


class Neon(NativeHalves):
    name = "neon"
    needs = frozenset({"neon", "dotprod", "lse"})  # A CPU with the dot product has the older atomics too.
    register_lanes = 4
    byte_tile = Tile(1, 4)
    float_tile = Tile(1, 6)

    def look_up(self, entries: Sequence[int], nibbles: Value) -> Value:
        name = "llvm.aarch64.neon.tbl1.v16i8"
        return self.native(name, u8, table([*entries] * 4, u8), nibbles.view(u8)).view(u32)

    def dot_bytes(self, total: Value, weights: Value, activations: Value) -> Value:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return self.native(name, i32, total, weights.view(i8), activations.view(i8))

    def dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        # LLVM turns a product of widened halves, and the sum after it, into one `smlal`.
        for first in (0, 1):
            lanes = range(first, 2 * LANES, 2)
            total = total + left.view(i16).shuffle(lanes).to(i32) * right.view(i16).shuffle(lanes).to(i32)
        return total

    def pause(self) -> None:
        current().declare("declare void @llvm.aarch64.hint(i32)")
        current().emit("call void @llvm.aarch64.hint(i32 1)")  # Hint 1 is `yield`.
