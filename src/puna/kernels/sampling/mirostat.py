"""Mirostat's two filters. `limit` is its mu: the most surprise, in bits, that a token may carry."""

import math

from puna.jit.arithmetic import maximum, minimum
from puna.jit.control import leave, loop, when
from puna.jit.types import f64, i32, i64
from puna.jit.values import Variable, constant, where
from puna.kernels.ranking import rank
from puna.kernels.sampling.candidates import Candidates
from puna.kernels.sampling.logarithm import log, power, rough_exp
from puna.kernels.sampling.program import Double, step

FITTED = 100


@step
def mirostat_1(tokens: Candidates, limit: Double) -> None:
    """Fit Zipf's law to the best candidates, and keep as many as would give that surprise under it."""
    size, best = tokens.size(), tokens.weights.view(i32)
    fitted = minimum(size.to(i64), FITTED)
    with when(fitted < 2):
        tokens.want()
        leave()
    rank(tokens.logits, tokens.count, best, tokens.spare.view(i32), fitted)
    products, squares = Variable(constant(0, f64)), Variable(constant(0, f64))
    for place in loop(1, fitted):
        apart = log((place + 1).to(f64) / place.to(f64))
        products += apart * (tokens.logits[best[place - 1]] - tokens.logits[best[place]]).to(f64)
        squares += apart * apart
    slope, vocabulary = products / squares, tokens.vocabulary.to(f64)
    excess = slope - 1
    scale = where(abs(excess) < 1e-4, 1 / log(vocabulary), excess / (1 - power(vocabulary, -excess)))
    wanted = rough_exp((limit * math.log(2) + log(scale)) / slope)
    tokens.want(least=maximum(minimum(wanted, size), 1).to(i64))


@step
def mirostat_2(tokens: Candidates, limit: Double) -> None:
    tokens.want(floor=tokens.highest + log(tokens.total) - limit * math.log(2))
