"""Logarithms and powers of doubles, which give the same bits on every CPU."""

import math

from puna.jit.arithmetic import exp, polynomial
from puna.jit.types import f32, f64, i64
from puna.jit.values import Value

ROOT_OF_HALF = 0x3FE6A09E667F3BCD  # Its bits.


def log(x: Value) -> Value:
    """Within 1e-12 of the truth, for a positive `x`. It gives about -709 for 0."""
    doublings = (x.view(i64) - ROOT_OF_HALF) >> 52
    near_one = (x.view(i64) - (doublings << 52)).view(f64)
    ratio = (near_one - 1) / (near_one + 1)
    series = polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(7)])
    return doublings.to(f64) * math.log(2) + ratio * series


def rough_exp(x: Value) -> Value:
    """With a float's precision and range."""
    return exp(x.to(f32)).to(f64)


def power(base: Value, exponent: Value) -> Value:
    return rough_exp(exponent * log(base))
