"""The levels that a weight can take, in units of its group's scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Protocol

from puna.jit.arithmetic import ROUNDER, maximum, minimum
from puna.jit.types import f32, i32
from puna.jit.values import Value, where, zeros
from puna.kernels.unpack.tables import codebook


class Codebook(Protocol):
    width: ClassVar[int]  # Columns that are rounded at once.
    signed: ClassVar[bool]  # Whether a scale may be negative.

    def nearest(self, wanted: Sequence[Value], weights: Sequence[Value]) -> list[tuple[Value, Value]]:
        """The level and the code of each column."""


@dataclass(frozen=True)
class Even:
    """The integers from `lowest` to `highest`, whose codes count from 0."""

    lowest: int
    highest: int
    width: ClassVar[int] = 4
    signed: ClassVar[bool] = True

    def nearest(self, wanted: Sequence[Value], weights: Sequence[Value]) -> list[tuple[Value, Value]]:
        levels = [rounded(each, self.lowest, self.highest) for each in wanted]
        return [(level, level.to(i32) - self.lowest) for level in levels]


@dataclass(frozen=True)
class Uneven:
    """The 16 levels of IQ4_NL, which lie closer together near zero."""

    width: ClassVar[int] = 4
    signed: ClassVar[bool] = True

    def nearest(self, wanted: Sequence[Value], weights: Sequence[Value]) -> list[tuple[Value, Value]]:
        return [self._nearest(each) for each in wanted]

    def _nearest(self, wanted: Value) -> tuple[Value, Value]:
        levels = codebook("IQ4_NL").kvalues
        level, code = zeros(i32) + levels[0], zeros(i32)
        for below, above in pairwise(levels):
            passed = (wanted > (below + above) / 2).to(i32)
            level, code = level + (-passed & above - below), code + passed
        return level.to(f32), code


def rounded(x: Value, lowest: int, highest: int) -> Value:
    """The nearest whole number in that range, as a float."""
    return minimum(maximum(x, lowest), highest) + ROUNDER - ROUNDER


def inverse(x: Value) -> Value:
    """0 for a number that has none."""
    return where(abs(x) > 1e-30, 1 / x, 0)
