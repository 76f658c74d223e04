"""The instruction set of 64-bit Arm. Its byte product multiplies signed by signed."""

from puna.jit.isa import NativeHalves, Tile
from puna.jit.types import i8, i32
from puna.jit.values import Value


class Neon(NativeHalves):
    name = "neon"
    needs = frozenset({"neon", "dotprod"})
    register_lanes = 4
    byte_tile = Tile(1, 4)
    float_tile = Tile(1, 6)

    def dot_bytes(self, total: Value, weights: Value, activations: Value) -> Value:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return self.native(name, i32, total, weights.view(i8), activations.view(i8))
