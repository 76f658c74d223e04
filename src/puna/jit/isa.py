"""Instruction sets: the few primitives on which CPUs differ, and the tiles that suit their registers.

The base class uses only operations that LLVM can compile for any CPU. Every subclass gives
exactly the same results, faster.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from puna.jit.types import LANES, Type, f16, f32, i16, i32, u8, u16, u32
from puna.jit.values import Value, constant, intrinsic, where, zeros


class Tile(NamedTuple):
    """The accumulators that fit in registers: so many vectors for each of so many tokens."""

    vectors: int
    tokens: int


class ByteDot:
    """Computes `total + scale * sum(weights . activations)` in 32-bit lanes, four bytes to a lane.

    Activations are -127 to 127. Weights are 0 to `largest`, or any signed byte if `largest` is None.
    """

    sums_pairs: ClassVar[bool] = False  # Whether each half of a lane first has a 16-bit sum of its own.

    def __init__(self, isa: "InstructionSet", largest: int | None, total: Value, scale: Value | None) -> None:
        self.isa, self.largest, self.total, self.scale = isa, largest, total, scale
        self.sum = total if scale is None else zeros(i32)

    @staticmethod
    def prepare_scale(scale: Value) -> Value:
        """Put 32-bit scales of 8-bit range in the form that the constructor takes."""
        return scale

    def start_from(self, pairs: Value) -> None:
        """Give those sums their first values. They may wrap around, if four quads leave them in range."""
        raise NotImplementedError

    def add(self, weights: Value, activations: Value) -> None:
        self.sum = self.isa.dot_bytes(self.sum, weights, activations)

    def result(self) -> Value:
        return self.sum if self.scale is None else self.total + self.sum * self.scale


@dataclass(frozen=True)
class InstructionSet:
    triple: str
    cpu: str
    features: frozenset[str]

    name: ClassVar[str] = "portable"
    needs: ClassVar[frozenset[str]] = frozenset()
    register_lanes: ClassVar[int] = LANES
    byte_tile: ClassVar[Tile] = Tile(1, 2)
    # For few rows, with weights unpacked in registers. The first that holds them all is taken.
    direct_tiles: ClassVar[tuple[Tile, ...]] = (Tile(1, 1),)
    float_tile: ClassVar[Tile] = Tile(1, 4)
    memory_streams: ClassVar[int] = 1  # Pages to fetch at once, for a core that cannot fill the bus from one.
    gathers: ClassVar[bool] = False  # Whether it has a gather instruction that is fast on all its CPUs.
    byte_dot: ClassVar[type[ByteDot]] = ByteDot
    # Whether weights of full range must come as 0 to 255. Otherwise they must come signed.
    unsigned_weights: ClassVar[bool] = False

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.triple.startswith("x86")

    @property
    def weights_cache_level(self) -> int:
        """Where weights are prefetched to. Zen 4 decodes a quarter slower from the first level."""
        return 2 if self.cpu == "znver4" else 1

    def dot_bytes(self, total: Value, weights: Value, activations: Value) -> Value:
        left, right = weights.view(i16), activations.view(i16)
        even, odd = (left << 8 >> 8) * (right << 8 >> 8), (left >> 8) * (right >> 8)
        pairs = (even + odd).view(i32)  # At most 2 * 128 * 127, which fits in 16 bits.
        return total + (pairs << 16 >> 16) + (pairs >> 16)

    def dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        """Add to each lane the dot product of its two signed 16-bit halves."""
        return total + (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16)

    def look_up(self, entries: Sequence[int], nibbles: Value) -> Value:
        """Replace each byte, which is below 16, with that entry of 16."""
        indices = nibbles.view(u8)
        choices = [constant(entry, indices.type) for entry in entries]
        for bit in (1, 2, 4, 8):
            clear = (indices & bit).equals(0)
            choices = [where(clear, *pair) for pair in zip(choices[::2], choices[1::2], strict=True)]
        return choices[0].view(u32)

    def widen_halves(self, bits: Value) -> Value:
        # In integers, since the helper that LLVM would call on an old CPU is not linked.
        wide = bits.to(u32)
        magnitude = wide & 0x7FFF
        normal = (magnitude << 13) + (112 << 23)
        small = (magnitude.to(f32) * 2.0**-24).view(u32)
        result = where(magnitude < 0x400, small, where(magnitude < 0x7C00, normal, normal | 0x7F800000))
        return (result | (wide & 0x8000) << 16).view(f32)

    def narrow_floats(self, floats: Value) -> Value:
        """The nearest halves, as bits, of floats within a half's range."""
        magnitude = abs(floats).view(u32)
        normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
        small = (abs(floats) + 0.5).view(u32) & 0x7FF  # Adding 0.5 rounds to multiples of 2**-24.
        return (where(magnitude < 113 << 23, small, normal) | floats.view(u32) >> 16 & 0x8000).to(u16)

    def pause(self) -> None:
        """Tell the core that this thread is waiting in a loop."""

    def by_register(self, operation: Callable[..., Value], *vectors: Value) -> Value:
        """Apply an operation on native registers to whole vectors."""
        count = LANES // self.register_lanes
        if count == 1:
            return operation(*vectors)

        def part(vector: Value, index: int) -> Value:
            lanes = vector.type.lanes // count
            return vector.shuffle(range(index * lanes, (index + 1) * lanes))

        parts = [operation(*(part(vector, index) for vector in vectors)) for index in range(count)]
        while len(parts) > 1:
            both = range(2 * parts[0].type.lanes)
            parts = [low.shuffle(both, high) for low, high in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def native(self, name: str, element: Type, *vectors: Value) -> Value:
        """Call one of LLVM's intrinsics, which returns a register of `element`, on whole vectors."""
        result = element * (self.register_lanes * 32 // element.bits)
        return self.by_register(lambda *registers: intrinsic(name, result, *registers), *vectors)


class NativeHalves(InstructionSet):
    def widen_halves(self, bits: Value) -> Value:
        return bits.view(f16).to(f32)

    def narrow_floats(self, floats: Value) -> Value:
        return floats.to(f16).view(u16)
