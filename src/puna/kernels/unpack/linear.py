"""Formats with one scale for a block of evenly spaced weights."""

from puna.jit.arithmetic import from_half
from puna.jit.types import u8, u32
from puna.jit.values import Value, constant, where
from puna.kernels.unpack.base import Quantized, spread_bits


class Q4_0(Quantized):
    largest, bias = 15, 8

    def quad(self, index: int) -> Value:
        return self.four_bits(index)


class Q5_0(Q4_0):
    largest, bias = 31, 16

    def quad(self, index: int) -> Value:
        return super().quad(index) | spread_bits(self.read("qh"), 4 * index, to=4)


class Q8_0(Quantized):
    largest = None

    def quad(self, index: int) -> Value:
        return self.read("qs", index)


class Q4_1(Q4_0):
    bias, has_offset = 0, True

    def offset(self) -> Value:
        return from_half(self.read("m"))


class Q5_1(Q5_0, Q4_1):
    bias = 0


class TQ2_0(Quantized):
    largest, bias = 3, 1

    def quad(self, index: int) -> Value:
        return self.two_bits(index)


class TQ1_0(Quantized):
    """A byte is a fraction of 256, and its digits in base 3 are the weights."""

    largest, bias = 2, 1

    def quad(self, index: int) -> Value:
        if index < 40:
            words, digit = self.read("qs", index % 8), index // 8
        elif index < 60:
            words, digit = self.read("qs", 8 + index % 4), (index - 40) // 4
        else:
            words, digit = self.read("qh"), index - 60
        fractions = words.view(u8)
        for _ in range(digit):
            fractions = fractions + fractions + fractions
        ones = constant(1, fractions.type)
        return where(fractions > 170, 2, where(fractions > 85, ones, 0)).view(u32)
