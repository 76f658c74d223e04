"""Kernels for sampling. NumPy's `exp` and partitioning vary with the CPU, and these do not."""

from enum import IntEnum

from puna.jit.arithmetic import exp, minimum
from puna.jit.control import leave, loop, when, while_
from puna.jit.pointers import Doubles, Floats, Int, Ints, Pointer
from puna.jit.types import LANES, f32, f64, i32, u64
from puna.jit.values import Value, Variable, constant, where
from puna.kernels.ranking import rank

FEW = 512  # Ranking is by insertion, which suits only a short list.
NOT_FINITE = -1


class Setting(IntEnum):
    TOP_P = 0
    MIN_P = 1
    TEMPERATURE = 2


def _uniform(key: Value, index: Value) -> Value:
    """Number `index` of SplitMix64's stream from `key`, in [0, 1). No earlier draw can change it."""
    mixed = key.view(u64) + (index.view(u64) + 1) * 0x9E3779B97F4A7C15
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
    return ((mixed ^ mixed >> 31) >> 11).to(f64) * 2.0**-53


def _weight(logit: Value) -> Value:
    return where(logit < -87, 0, exp(logit))


def _weigh(logits: Pointer, ids: Pointer, count: Value, temperature: Value, weights: Pointer) -> Value:
    """Set the ranked candidates' probabilities, scaled to make the first 1, and return their sum."""
    for place in loop(count):
        weights[place] = logits[ids[place]] - logits[ids[0]]
    for start in loop(0, count, LANES):
        weights[start] = _weight(weights.vector(start) / temperature)
    total = Variable(constant(0, f64))
    for place in loop(count):
        total += weights[place].to(f64)
    return total


def _reach(weights: Pointer, count: Value, amount: Value) -> Value:
    """How many weights it takes for their sum to reach `amount`: from 1 to `count`."""
    taken, total = Variable(1), Variable(weights[0].to(f64))
    for _ in while_(lambda: (taken < count) & (total < amount)):
        total += weights[taken].to(f64)
        taken += 1
    return taken


def draw(
    logits: Floats,
    output: Int,
    key: Int,
    vocabulary: Int,
    ids: Ints,
    top_k: Int,
    weights: Floats,
    settings: Doubles,
) -> None:
    """Leave token number `output` of a reply in `ids[0]`.

    If `top_k` is more than FEW, the caller has already ranked `ids`. `weights` is scratch for
    `top_k` floats and a vector more.
    """
    rank(logits, vocabulary, ids, weights.view(i32), where(top_k > FEW, 1, top_k))
    with when(~(abs(logits[ids[0]]) < float("inf"))):  # NaN ranks highest.
        ids[0] = NOT_FINITE
        leave()
    total, top_p = _weigh(logits, ids, top_k, constant(1, f32), weights), settings[Setting.TOP_P]
    by_top_p, by_min_p = where(top_p < 1, _reach(weights, top_k, top_p * total), top_k), Variable(1)
    for _ in while_(lambda: (by_min_p < top_k) & (weights[by_min_p].to(f64) >= settings[Setting.MIN_P])):
        by_min_p += 1
    kept = minimum(by_top_p, by_min_p)
    total = _weigh(logits, ids, kept, settings[Setting.TEMPERATURE].to(f32), weights)
    ids[0] = ids[_reach(weights, kept, _uniform(key, output) * total) - 1]


def exponentiate(values: Floats, count: Int) -> None:
    """In place, on values of at most 0."""
    whole = count // LANES * LANES
    for start in loop(0, whole, LANES):
        values[start] = _weight(values.vector(start))
    for index in loop(whole, count):
        values[index] = _weight(values[index])
