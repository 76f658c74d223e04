"""Functions on vectors, built from exactly rounded operations so that every CPU gives the same bits."""

import math
from collections.abc import Callable, Sequence

from puna.jit.trace import target
from puna.jit.types import LANES, f32, i32, i64
from puna.jit.values import Index, Operand, Value, as_index, intrinsic, matched, table, where

# Adding this to a float below 2**22 rounds it to an integer, which lands in the sum's low bits.
ROUNDER = 1.5 * 2**23
LARGEST_HALF = 65504.0


def fma(left: Operand, right: Operand, addend: Operand) -> Value:
    a, b, c = matched(left, right, addend)
    return intrinsic(f"llvm.fma.{a.type.suffix}", a.type, a, b, c) if target().has_fma else a * b + c


def sqrt(x: Value) -> Value:
    return intrinsic(f"llvm.sqrt.{x.type.suffix}", x.type, x)


def maximum(x: Value, other: Operand) -> Value:
    """`other` where `x` is NaN."""
    return where(x > other, x, other)


def minimum(x: Value, other: Operand) -> Value:
    """`other` where `x` is NaN."""
    return where(x < other, x, other)


def fold(vector: Value, combine: Callable[[Value, Value], Value] = Value.__add__) -> Value:
    """Combine all lanes into a scalar, half with half."""
    while (lanes := vector.type.lanes) > 2:
        vector = combine(vector.shuffle(range(lanes // 2)), vector.shuffle(range(lanes // 2, lanes)))
    return combine(vector.lane(0), vector.lane(1))


def any_lane(condition: Value) -> Value:
    return intrinsic(f"llvm.vector.reduce.or.{condition.type.suffix}", condition.type * 1, condition)


def lanes_below(count: Index) -> Value:
    return table(range(LANES), i32) < as_index(count).to(i32)


def nearest_integer(x: Value) -> Value:
    """Ties go to even. Unlike a conversion, it is defined for NaN, if meaningless."""
    return (x + ROUNDER).view(i32) - 0x4B400000


def from_half(bits: Value) -> Value:
    return target().widen_halves(bits)


def to_half(x: Value) -> Value:
    """The bits of the nearest finite half."""
    return target().narrow_floats(minimum(maximum(x, -LARGEST_HALF), LARGEST_HALF))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients start with the constant one."""
    result = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = fma(result, x, coefficient)
    return result


def exp(x: Value) -> Value:
    """Within 3e-7 of the truth. `x` is first held within -87 to 88, so the result is a normal float."""
    return exp_in_range(minimum(maximum(x, -87.0), 88.0))


def exp_in_range(x: Value) -> Value:
    """Meaningless for an `x` that `exp` would have to hold back."""
    shifted = fma(x, 1 / math.log(2), ROUNDER)
    doublings = shifted - ROUNDER
    # In two parts, the first so short that its product is exact.
    rest = fma(doublings, 355 / 512 - math.log(2), fma(doublings, -355 / 512, x))
    series = polynomial(rest, [1 / math.factorial(n) for n in range(7)])
    return (series.view(i32) + (shifted.view(i32) << 23)).view(f32)


def tanh(x: Value) -> Value:
    return 1 - 2 / (1 + exp(x + x))


def log_one_plus(x: Value) -> Value:
    """For an `x` from 0 to 1, as twice the inverse hyperbolic tangent of `x / (x + 2)`."""
    ratio = x / (x + 2)
    return ratio * polynomial(maximum(ratio, 1e-9) * maximum(ratio, 1e-9), [2 / n for n in range(1, 16, 2)])


def erfc(x: Value) -> Value:
    """For an `x` of 0 or more, within 1e-6 of the truth. Abramowitz and Stegun's formula 7.1.26."""
    t = 1 / fma(x, 0.3275911, 1)
    series = polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    return series * t * exp_in_range(maximum(-x * x, -40.0))  # Any lower would lead to slow denormal floats.


def cos_and_sin(angle: Value) -> tuple[Value, Value]:
    """Of doubles, to well beyond a float's precision."""
    shifted = angle * (1 / math.pi) + 1.5 * 2**52
    rest = angle - (shifted - 1.5 * 2**52) * math.pi
    odd_half_turns = (shifted.view(i64) & 1).equals(1)
    cos = polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n) for n in range(9)])
    sin = polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]) * rest
    return where(odd_half_turns, -cos, cos), where(odd_half_turns, -sin, sin)
