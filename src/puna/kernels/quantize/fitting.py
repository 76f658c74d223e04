"""How well a scale and an offset fit a group of columns, and what least squares would make of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from puna.jit.control import loop
from puna.jit.pointers import Pointer
from puna.jit.types import LANES
from puna.jit.values import Index, Value, Variable, where, zeros
from puna.kernels.quantize.codebooks import inverse
from puna.kernels.quantize.schemes import Scheme

_DAMPING = 1 + 1e-5  # Keeps the equations solvable when one column has all the weight.


class Sums(NamedTuple):
    """Weighted sums of products of `r`, the residual, and `s` and `o`, the factors of scale and offset.

    Sums of the values themselves would cancel, and lose the error in their rounding.
    """

    rr: Value
    rs: Value
    ro: Value
    ss: Value
    so: Value
    oo: Value

    def scale_step(self) -> Value:
        """The best change to the scale alone."""
        return self.rs * inverse(self.ss)

    def joint_step(self) -> tuple[Value, Value]:
        ss, oo = self.ss * _DAMPING, self.oo * _DAMPING
        factor = inverse(ss * oo - self.so * self.so)
        return (self.rs * oo - self.ro * self.so) * factor, (self.ro * ss - self.rs * self.so) * factor

    def error_after(self, scale_step: Value, offset_step: Value | None) -> Value:
        error = self.rr + scale_step * (scale_step * self.ss - 2 * self.rs)
        if offset_step is None:
            return error
        return error + offset_step * (offset_step * self.oo + 2 * (scale_step * self.so - self.ro))


class Best:
    """In each lane, the choice with the least error so far."""

    def __init__(self, scale: Value, offset: Value) -> None:
        self.error, self.scale, self.offset = map(Variable, (zeros() + 3e38, scale, offset))

    def offer(self, error: Value, scale: Value, offset: Value) -> None:
        better = error < self.error
        for kept, offered in (self.error, error), (self.scale, scale), (self.offset, offset):
            kept.set(where(better, offered, kept))


@dataclass(frozen=True)
class Group:
    """Each pointer has a vector for each column."""

    scheme: Scheme
    values: Pointer
    weights: Pointer
    codes: Pointer

    def columns(self) -> Iterator[Value]:
        for column in loop(self.scheme.group):
            yield self.values.vector(column * LANES)

    def measure(self, scale: Value, offset: Value, keep_codes: bool = False) -> Sums:
        """Round every column. LLVM drops the sums that the caller does not use."""
        book, shifted, factor = self.scheme.codebook, self.scheme.has_offset, inverse(scale)
        totals = [Variable(zeros()) for _ in Sums._fields]
        for first in loop(0, self.scheme.group, book.width):
            places: list[Index] = [first * LANES + step * LANES for step in range(book.width)]
            values = [self.values.vector(at) - offset if shifted else self.values.vector(at) for at in places]
            weights = [self.weights.vector(at) for at in places]
            chosen = book.nearest([value * factor for value in values], weights)
            for place, value, weight, (level, code) in zip(places, values, weights, chosen, strict=True):
                residual = value - level * scale
                wr, ws = weight * residual, weight * level
                for total, term in zip(
                    totals, (wr * residual, wr * level, wr, ws * level, ws, weight), strict=True
                ):
                    total += term
                if keep_codes:
                    self.codes[place] = code
        return Sums(*(total.get() for total in totals))
