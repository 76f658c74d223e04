"""The types of the kernel language."""

import struct
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

# Every instruction set computes on vectors of this many lanes, whatever its registers hold.
# That fixes the order of every float sum, so all of them give the same bits.
LANES = 16
VECTOR_BYTES = 4 * LANES


@dataclass(frozen=True, eq=False)
class Type:
    """A scalar, or with more than one lane a vector: `f32 * 16`. Each is made once, since tracing is hot."""

    kind: Literal["signed", "unsigned", "float"]
    bits: int
    lanes: int

    def __mul__(self, lanes: int) -> "Type":
        return _type(self.kind, self.bits, lanes)

    def __str__(self) -> str:
        return self.name

    @cached_property
    def name(self) -> str:
        floats = {16: "half", 32: "float", 64: "double"}
        element = floats[self.bits] if self.kind == "float" else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    @property
    def size(self) -> int:
        return self.bits * self.lanes // 8

    @property
    def suffix(self) -> str:
        """The type as the names of LLVM's intrinsics spell it."""
        element = f"{'f' if self.kind == 'float' else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def literal(self, number: float) -> str:
        if self.lanes > 1:
            return f"splat ({self * 1} {(self * 1).literal(number)})"
        if self.kind != "float":
            return str(int(number))
        if self.bits == 32:  # LLVM wants a float written as the double that equals it.
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()


_type = cache(Type)
i8, i16, i32, i64 = (_type("signed", bits, 1) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (_type("unsigned", bits, 1) for bits in (8, 16, 32, 64))
f16, f32, f64 = (_type("float", bits, 1) for bits in (16, 32, 64))
boolean = _type("unsigned", 1, 1)
