"""The codebook of IQ2_XXS, in which eight columns share one of 256 points and have their own signs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from puna.jit.arithmetic import maximum, minimum
from puna.jit.control import loop
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Value, Variable, as_index, constant, where, zeros
from puna.kernels.unpack.tables import codebook

_HALF_POINTS = 3**4


@cache
def _points() -> NDArray[np.int64]:
    """Each point's eight coordinates, as numbers of the three levels."""
    book = codebook("IQ2_XXS")
    book.init_grid()
    return np.asarray(np.searchsorted(book.grid_map, book.grid.reshape(book.grid_shape)))


@dataclass(frozen=True)
class Grid:
    """Every point is tried. A column's code is its point's number, with its sign in bit 8."""

    width: ClassVar[int] = 8
    signed: ClassVar[bool] = False

    def nearest(self, wanted: Sequence[Value], weights: Sequence[Value]) -> list[tuple[Value, Value]]:
        levels = codebook("IQ2_XXS").grid_map
        signs = _signs(wanted, weights, levels[0])
        sizes = [_signed(*pair) for pair in zip(wanted, signs, strict=True)]
        costs = [
            [weight * (size - level) * (size - level) for level in levels]
            for size, weight in zip(sizes, weights, strict=True)
        ]
        point = _cheapest_point(costs)
        words = (_points() << 2 * np.arange(8)).sum(axis=1).tolist()
        word = Pointer.to_constants("points", words, i32).gather_by_loads(point)
        results = []
        for column, sign in enumerate(signs):
            number = word >> 2 * column & 3
            level = where(number < 1, levels[0], where(number < 2, levels[1], zeros() + levels[2]))
            results.append((_signed(level, sign), point | sign << 8))
        return results


def _signed(x: Value, sign: Value) -> Value:
    return (x.view(i32) ^ sign << 31).view(f32)


def _signs(wanted: Sequence[Value], weights: Sequence[Value], smallest: float) -> list[Value]:
    """1 for negative. Their count must be even, so the column that loses least may get the wrong one."""
    signs = [(each < 0).to(i32) for each in wanted]
    odd = reduce(Value.__xor__, signs)
    losses = [w * abs(x) * maximum(abs(x), 2 * smallest) for x, w in zip(wanted, weights, strict=True)]
    loser = reduce(minimum, [loss.view(i32) & ~7 | column for column, loss in enumerate(losses)]) & 7
    return [sign ^ odd & loser.equals(column).to(i32) for column, sign in enumerate(signs)]


def _cheapest_point(costs: list[list[Value]]) -> Value:
    """From each column's cost at each level. All half points are added up first, so a point is one sum."""
    halves = Pointer.on_stack(f32, 2 * _HALF_POINTS * LANES)
    pairs = [[a + b for a, b in product(*costs[first : first + 2])] for first in range(0, 8, 2)]
    for index, (a, b) in enumerate([*product(*pairs[:2]), *product(*pairs[2:])]):
        halves[index * LANES] = a + b
    numbers = _points().reshape(-1, 2, 4) @ 3 ** np.arange(4)[::-1] + [0, _HALF_POINTS]
    places = Pointer.to_constants("places", (numbers * LANES).ravel().tolist(), i32)
    best = Variable(constant(2**31 - 1, i32 * LANES))
    for first in loop(0, len(numbers), 8):
        for point in (first + step for step in range(8)):
            low, high = (halves.vector(as_index(places[2 * point + half])) for half in (0, 1))
            # Floats with no sign are ordered as their bits are, and the last eight can carry the number.
            best.set(minimum((low + high).view(i32) & ~255 | point.to(i32), best))
    return best & 255
