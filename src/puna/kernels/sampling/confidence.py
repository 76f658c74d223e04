"""For diffusion: how sure a model is of a place, and the noise that reorders places.

The measures need the weights, and the first also the logit of the token that was taken.
"""

from puna.jit.arithmetic import fold, maximum
from puna.jit.control import leave, loop, when
from puna.jit.pointers import Doubles, Int
from puna.jit.types import f32, f64, i64
from puna.jit.values import Variable, where, zeros
from puna.kernels.ranking import from_ordered, ordered
from puna.kernels.sampling.candidates import NO_TOKEN, Candidates
from puna.kernels.sampling.drawing import uniform
from puna.kernels.sampling.logarithm import log, rough_exp
from puna.kernels.sampling.program import step


@step
def take_best(tokens: Candidates) -> None:
    """Like `draw` at temperature 0, but the other candidates stay to be measured."""
    tokens.token.set(NO_TOKEN)
    with when(tokens.total > 0):
        just_below = from_ordered(ordered(tokens.highest.to(f32)) - 1)
        for place in tokens.places_above(tokens.logits, just_below):
            tokens.token.set(tokens.id_at(place).to(i64))
            tokens.logit.set(tokens.highest)
            leave()


@step
def take(tokens: Candidates, token: Int) -> None:
    """From a list in which each token is at the place of its id."""
    tokens.logit.set(tokens.logits[token].to(f64))


@step
def probability(tokens: Candidates) -> None:
    tokens.confidence.set(rough_exp(maximum(tokens.logit - tokens.highest, -87)) / tokens.total)


@step
def margin(tokens: Candidates) -> None:
    """The highest probability less the second highest."""
    second = Variable(zeros(f32))
    for start in tokens.vectors():
        weights = tokens.weights.vector(start)
        second.set(maximum(where(weights < 1, weights, 0), second))
    tied_for_best = tokens.sum(lambda start: where(tokens.weights.vector(start) < 1, 0, zeros(f32) + 1))
    lead = 1 - fold(second.get(), maximum).to(f64)
    tokens.confidence.set(where(tied_for_best > 1, 0, lead) / tokens.total)


@step
def negative_entropy(tokens: Candidates) -> None:
    tokens.confidence.set(-(log(tokens.total) + tokens.mean_depth()))


def noise(key: Int, first: Int, count: Int, uniforms: Doubles, gumbels: Doubles) -> None:
    """So many numbers of a stream, each in both distributions."""
    for index in loop(count):
        uniforms[index] = number = uniform(key, first + index)
        gumbels[index] = -log(-log(number))
