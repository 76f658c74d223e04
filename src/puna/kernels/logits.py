"""Kernels for sampling. NumPy's `exp` and partitioning vary with the CPU, and these do not."""

from puna.jit.arithmetic import exp
from puna.jit.control import loop
from puna.jit.pointers import Floats, Int, Ints
from puna.jit.types import LANES
from puna.jit.values import Value, where
from puna.kernels.ranking import rank


def highest(logits: Floats, count: Int, best: Ints, kept: Int) -> None:
    """The ids of the `kept` highest logits, highest first. `best` needs room for twice as many."""
    rank(logits, count, best, best + kept, kept)


def _weight(logit: Value) -> Value:
    return where(logit < -87, 0, exp(logit))


def exponentiate(values: Floats, count: Int) -> None:
    """In place, on values of at most 0."""
    whole = count // LANES * LANES
    for start in loop(0, whole, LANES):
        values[start] = _weight(values.vector(start))
    for index in loop(whole, count):
        values[index] = _weight(values[index])
