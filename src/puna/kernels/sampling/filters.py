"""Filters. Those that say what they `want` need a `cut` after them."""

import math

from puna.jit.arithmetic import maximum, sqrt
from puna.jit.control import leave, loop, when
from puna.jit.pointers import Int
from puna.jit.types import f32, f64
from puna.jit.values import Value, Variable, constant, where
from puna.kernels.ranking import from_ordered, ordered
from puna.kernels.sampling.candidates import BANNED, Candidates
from puna.kernels.sampling.drawing import uniform
from puna.kernels.sampling.logarithm import log
from puna.kernels.sampling.program import Double, step


@step
def top_k(tokens: Candidates, most: Int) -> None:
    tokens.want(least=most)


@step
def top_p(tokens: Candidates, share: Double, least: Int) -> None:
    tokens.want(mass=share * tokens.total, least=least)


@step
def min_p(tokens: Candidates, share: Double, least: Int) -> None:
    tokens.want(floor=(tokens.best_logit() + log(share).to(f32)).to(f64), least=least)


@step
def top_n_sigma(tokens: Candidates, deviations: Double) -> None:
    size = tokens.size()
    mean = tokens.sum(tokens.logits.vector) / size

    def squared_distance(start: Value) -> Value:
        distance = tokens.logits.vector(start).to(f64) - mean
        return distance * distance

    deviation = sqrt(tokens.sum(squared_distance) / size)
    tokens.want(floor=maximum(tokens.best_logit().to(f64) - deviations * deviation, BANNED))


@step
def typical_p(tokens: Candidates, share: Double, least: Int) -> None:
    """Best are those whose surprise is nearest to the entropy: whose logit is nearest to the expected one."""
    highest, depth = tokens.highest.to(f32), tokens.mean_depth().to(f32)
    for start in tokens.vectors():
        tokens.spare[start] = -abs(highest - tokens.logits.vector(start) - depth)
    # Their weight must pass the share, where for top-p it need only reach it.
    tokens.want(by=tokens.spare, mass=share * tokens.total * math.nextafter(1, 2), least=least)


@step
def tail_free(tokens: Candidates, share: Double, least: Int) -> None:
    """End the sorted list where the curve of its probabilities has done more than `share` of its bending."""
    bends = tokens.count - 2

    def bend(place: Value) -> Value:
        first, second, third = (tokens.weights[place + offset].to(f64) for offset in range(3))
        return abs(first - 2 * second + third) / tokens.total

    whole, so_far = Variable(constant(0, f64)), Variable(constant(0, f64))
    for place in loop(bends):
        whole += bend(place)
    for place in loop(bends):
        so_far += where(whole > 1e-6, bend(place) / whole, 1 / bends.to(f64))  # A line bends evenly.
        with when((so_far > share) & (place >= least)):
            tokens.end_at(place)
            leave()


@step
def xtc(tokens: Candidates, key: Int, probability: Double, threshold: Double, least: Int) -> None:
    """Sometimes, exclude the top choices: all that reach the threshold but the least likely of them."""
    with when(uniform(key, tokens.output) >= probability):
        leave()
    floor = (tokens.highest + log(threshold * tokens.total)).to(f32)
    bar = where(threshold > 0, from_ordered(ordered(floor) - 1), BANNED)
    choices, spared, lowest = Variable(constant(0, f64)), Variable(0), Variable(constant(math.inf, f32))
    for place in tokens.places_above(tokens.logits, bar):
        choices += 1
        with when(tokens.logits[place] <= lowest):
            spared.set(place)
            lowest.set(tokens.logits[place])
    with when(tokens.size() - (choices - 1) >= least.to(f64)):
        for place in tokens.places_above(tokens.logits, bar):
            tokens.logits[place] = where(place.equals(spared), lowest, BANNED)
