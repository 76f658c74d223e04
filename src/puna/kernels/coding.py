"""A quantized block as the byte product reads it: unpacked in registers, or staged in scratch memory."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, Protocol

from puna.formats.blocks import BlockFormat
from puna.jit.isa import InstructionSet
from puna.jit.pointers import Pointer
from puna.jit.trace import target
from puna.jit.types import LANES, i32
from puna.jit.values import Index, Value
from puna.kernels.panels import PANEL_ROWS, PanelBlock
from puna.kernels.rounding import Rounding
from puna.kernels.unpack import QUANTIZED_FORMATS
from puna.kernels.unpack.base import Quantized

Part = Literal["quad", "group_scale", "sum_weights", "scale", "offset"]


@dataclass(frozen=True)
class Coding:
    """A format as one instruction set multiplies it."""

    format: BlockFormat
    unpack: type[Quantized]
    flips_sign: bool  # Signed bytes are made unsigned by adding 128.
    paired: bool  # The bias is cancelled within 16-bit sums, which then hold a whole group of 16.

    @classmethod
    def of(cls, format: BlockFormat, isa: InstructionSet) -> "Coding":
        unpack = QUANTIZED_FORMATS[format.name]
        paired = (
            isa.byte_dot.sums_pairs
            and unpack.group == 16
            and (unpack.largest or 128) <= 2 * unpack.bias <= 64
        )
        return cls(format, unpack, unpack.largest is None and isa.unsigned_weights, paired)

    @property
    def bias(self) -> int:
        """What is left to cancel in 32 bits."""
        return 128 if self.flips_sign else 0 if self.paired else self.unpack.bias

    @property
    def groups(self) -> int:
        return self.format.columns // self.unpack.group

    @property
    def rounding(self) -> Rounding:
        if self.paired:
            return Rounding(256, -self.unpack.bias, paired=True)
        return Rounding(32, -self.bias or 1) if self.groups == 1 else Rounding(256)

    @property
    def parts(self) -> dict[Part, int]:
        """How many vectors of each kind a block unpacks to."""
        grouped, offset = self.groups > 1, self.unpack.has_offset
        return {
            "quad": self.format.columns // 4,
            "group_scale": self.groups if grouped else 0,
            "sum_weights": self.groups // 2 if offset or self.bias else 0,
            "scale": 1,
            "offset": int(offset),
        }


class Weights(Protocol):
    """One block of 16 rows."""

    def get(self, part: Part, index: Index = 0) -> Value: ...


class Packed:
    """Weights that are unpacked in registers as they are used."""

    def __init__(self, coding: Coding, block: Pointer, half: Index) -> None:
        self.coding, self.block = coding, coding.unpack(PanelBlock(coding.format, block, half))

    def get(self, part: Part, index: Index = 0) -> Value:
        assert isinstance(index, int)
        match part:
            case "quad":
                quad = self.block.quad(index).view(i32)
                return quad ^ 0x80808080 if self.coding.flips_sign else quad
            case "group_scale":
                return target().byte_dot.prepare_scale(self.block.group_scale(index))
            case "sum_weights":
                return self._sum_weight(2 * index) & 0xFFFF | self._sum_weight(2 * index + 1) << 16
            case "scale":
                return self.block.scale().view(i32)
            case "offset":
                return self.block.offset().view(i32)

    def _sum_weight(self, group: int) -> Value:
        """What multiplies the sum of a group's activations: its offset, or what cancels its bias."""
        if self.block.has_offset:
            return self.block.group_offset(group)
        return self.block.group_scale(group) * -self.coding.bias


class Staged:
    """Weights that were unpacked into scratch memory, so that many rows share that work."""

    def __init__(self, coding: Coding, scratch: Pointer, block: Index, half: Index) -> None:
        self.parts = coding.parts
        self.firsts = dict(zip(self.parts, accumulate(self.parts.values(), initial=0), strict=False))
        self.start = scratch.view(i32) + block * (sum(self.parts.values()) * PANEL_ROWS) + half * LANES

    def fill(self, packed: Packed) -> None:
        for part, count in self.parts.items():
            for index in range(count):
                self._locate(part, index)[0] = packed.get(part, index)

    def get(self, part: Part, index: Index = 0) -> Value:
        return self._locate(part, index).vector()

    def _locate(self, part: Part, index: Index) -> Pointer:
        return self.start + index * PANEL_ROWS + self.firsts[part] * PANEL_ROWS
