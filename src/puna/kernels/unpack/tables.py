"""Formats whose four bits choose one of 16 unevenly spaced values."""

from typing import Any

from puna.jit.trace import target
from puna.jit.types import f32, i32, u32
from puna.jit.values import Value, where
from puna.kernels.unpack.base import Quantized


def codebook(format_name: str) -> Any:
    """The `gguf` package's class for a format, which holds its tables."""
    import gguf.quants  # Slow to import, and most models never get here.

    return getattr(gguf.quants, format_name)


class IQ4_NL(Quantized):
    largest = None

    def quad(self, index: int) -> Value:
        return target().look_up(codebook("IQ4_NL").kvalues, self.four_bits(index))


class IQ4_XS(IQ4_NL):
    def group_scale(self, group: int) -> Value:
        return (self.number("scales_l", group, 4) | self.number("scales_h", group, 2) << 4).view(i32) - 32


class MXFP4(Quantized):
    """The table holds twice the four-bit floats, as integers, so the scale is half of 2 ** (e - 127)."""

    largest, bias = 24, 12

    def quad(self, index: int) -> Value:
        entries = [value + self.bias for value in codebook("MXFP4").kvalues]
        return target().look_up(entries, self.four_bits(index))

    def scale(self) -> Value:
        exponent = self.read("e").to(u32)
        return where(exponent < 2, exponent + 1 << 21, exponent - 1 << 23).view(f32)
