"""The K formats: blocks of 256 columns, in groups with small integer scales."""

from puna.jit.arithmetic import from_half
from puna.jit.values import Value
from puna.kernels.unpack.base import Quantized, bits, byte, signed_byte


class Q2_K(Quantized):
    group, largest, has_offset = 16, 3, True

    def quad(self, index: int) -> Value:
        return self.two_bits(index)

    def offset(self) -> Value:
        return -from_half(self.read("dmin"))

    def group_scale(self, group: int) -> Value:
        return byte(bits(self.read("scales", group // 4), 0, 4), group % 4)

    def group_offset(self, group: int) -> Value:
        return byte(bits(self.read("scales", group // 4), 4, 4), group % 4)


class Q3_K(Quantized):
    group, largest, bias = 16, 7, 4

    def quad(self, index: int) -> Value:
        return self.two_bits(index) | bits(self.read("hmask", index % 8), index // 8, 1, to=2)

    def group_scale(self, group: int) -> Value:
        low = bits(self.read("scales", group // 4 % 2), group // 8 * 4, 4)
        return byte(low | bits(self.read("scales", 2), group // 4 * 2, 2, to=4), group % 4) - 32


class Q4_K(Quantized):
    largest, has_offset = 15, True

    def quad(self, index: int) -> Value:
        group, place = divmod(index, 8)
        return bits(self.read("qs", group // 2 * 8 + place), group % 2 * 4, 4)

    def offset(self) -> Value:
        return -from_half(self.read("dmin"))

    def group_scale(self, group: int) -> Value:
        return self._six_bits(group, word=0)

    def group_offset(self, group: int) -> Value:
        return self._six_bits(group, word=1)

    def _six_bits(self, group: int, word: int) -> Value:
        """The first four groups have a byte each. The rest share its top bits and the third word."""
        own = self.read("scales", word)
        if group < 4:
            return byte(bits(own, 0, 6), group)
        return byte(bits(self.read("scales", 2), 4 * word, 4) | bits(own, 6, 2, to=4), group - 4)


class Q5_K(Q4_K):
    largest = 31

    def quad(self, index: int) -> Value:
        group, place = divmod(index, 8)
        return super().quad(index) | bits(self.read("qh", place), group, 1, to=4)


class Q6_K(Quantized):
    group, largest, bias = 16, 63, 32

    def quad(self, index: int) -> Value:
        half, quarter, place = index // 32, index // 8 % 4, index % 8
        low = bits(self.read("ql", 16 * half + quarter % 2 * 8 + place), quarter // 2 * 4, 4)
        return low | bits(self.read("qh", 8 * half + place), 2 * quarter, 2, to=4)

    def group_scale(self, group: int) -> Value:
        return signed_byte(self.read("scales", group // 4), group % 4)
