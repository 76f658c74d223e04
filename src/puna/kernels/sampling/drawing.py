"""From logits to weights, and from weights to a token."""

from collections.abc import Callable

from puna.jit.arithmetic import exp, fold, maximum
from puna.jit.control import leave, when, while_
from puna.jit.pointers import Int
from puna.jit.types import LANES, f32, f64, i64, u64
from puna.jit.values import Value, Variable, where, zeros
from puna.kernels.sampling.candidates import NO_TOKEN, Candidates, changed
from puna.kernels.sampling.logarithm import log, power
from puna.kernels.sampling.program import Double, step

COLDEST = 1e-8


def uniform(key: Value, index: Value) -> Value:
    """Number `index` of SplitMix64's stream from `key`, in [0, 1). No earlier draw can change it."""
    mixed = key.view(u64) + (index.view(u64) + 1) * 0x9E3779B97F4A7C15
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
    return ((mixed ^ mixed >> 31) >> 11).to(f64) * 2.0**-53


@step
def weigh(tokens: Candidates) -> None:
    """Set the weights, which are the probabilities scaled to make the highest 1, and their total."""
    highest, total = tokens.best_logit(), Variable(zeros(f64))
    for start in tokens.vectors():
        lower_by = tokens.logits.vector(start) - highest
        tokens.weights[start] = weights = where(lower_by >= -87, exp(lower_by), 0)
        total += weights.to(f64)
    tokens.highest.set(highest.to(f64))
    tokens.total.set(fold(total.get()))


@step
def take_log_total(tokens: Candidates) -> None:
    tokens.log_total.set(log(tokens.total))


def _divide(tokens: Candidates, temperature: Value) -> None:
    divisor = maximum(temperature, COLDEST).to(f32)
    for start in tokens.vectors():
        logits = tokens.logits.vector(start)
        tokens.logits[start] = changed(logits, logits / divisor)


@step
def temperature(tokens: Candidates, value: Double) -> None:
    _divide(tokens, value)


@step
def dynamic_temperature(tokens: Candidates, lowest: Double, highest: Double, exponent: Double) -> None:
    """The higher, the nearer the entropy is to the most that so many candidates could have."""
    size = tokens.size()
    with when(size > 1):
        entropy = log(tokens.total) + tokens.mean_depth()
        _divide(tokens, lowest + (highest - lowest) * power(entropy / log(size), exponent))


@step
def draw(tokens: Candidates, key: Int) -> None:
    with when(tokens.total <= 0):
        tokens.token.set(NO_TOKEN)
        leave()
    place, rest = Variable(0), Variable(uniform(key, tokens.output) * tokens.total)
    _walk(tokens, place, rest, LANES, lambda: fold(tokens.weights.vector(place).to(f64)))
    _walk(tokens, place, rest, 1, lambda: tokens.weights[place].to(f64))
    for _ in while_(lambda: tokens.weights[place] <= 0):  # Rounding may carry it past the last weight.
        place += -1
    tokens.token.set(tokens.id_at(place).to(i64))
    tokens.logit.set(tokens.logits[place].to(f64))


def _walk(
    tokens: Candidates, place: Variable, rest: Variable, stride: int, weight: Callable[[], Value]
) -> None:
    """Move on for as long as `rest` covers the weight of the next `stride` candidates."""
    for _ in while_(lambda: (place + stride < tokens.count) & (weight() <= rest)):
        rest += -weight()
        place += stride
