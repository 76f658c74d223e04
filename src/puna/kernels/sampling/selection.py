"""Steps that keep the best candidates. Of those that tie, the earlier in the list stay."""

import math

from puna.jit.arithmetic import fold, maximum, minimum
from puna.jit.control import loop, when, while_
from puna.jit.pointers import Int, Pointer
from puna.jit.types import boolean, f32, f64, i32, i64
from puna.jit.values import Value, Variable, constant, where, zeros
from puna.kernels.ranking import from_ordered, ordered, rank
from puna.kernels.sampling.candidates import BANNED, Candidates, changed
from puna.kernels.sampling.program import step

FEW = 128  # Ranking is by insertion, which suits only a short list.


@step
def keep_few(tokens: Candidates, most: Int) -> None:
    """Best first. Like `copy` it can take the model's logits, and a NaN or an infinity empties the list."""
    logits, kept = Pointer.at(tokens.source, f32), minimum(most, tokens.count)
    best = tokens.weights.view(i32)
    rank(logits, tokens.count, best, tokens.spare.view(i32), kept)
    for place in loop(kept):
        tokens.spare[place], best[place] = logits[best[place]], tokens.id_at(best[place])
    for place in loop(kept):
        logit = tokens.spare[place]
        tokens.logits[place], tokens.ids[place] = changed(logit, logit), best[place]
    tokens.end_at(where(tokens.spare[0] < math.inf, kept, 0))  # NaN ranks highest.


@step
def cut(tokens: Candidates) -> None:
    """Keep what `Candidates.want` asked for. It sorts nothing, but bisects for the lowest score to keep."""
    scores = Pointer.at(tokens.scores, f32)

    def enough(count: Value, mass: Value) -> Value:
        return (count >= tokens.least) & ((mass >= tokens.mass) | (tokens.mass <= 0))

    # Those above `high` are all kept, and are `count` with `mass`. Those above `low` are enough.
    low = Variable(ordered(constant(BANNED, f32)).to(i64))
    high = Variable(maximum(ordered(tokens.floor.to(f32)).to(i64) - 1, low))
    count, mass, above_low = Variable(0), Variable(constant(0, f64)), Variable(2**62)
    middle, searching = Variable(high), Variable(constant(1, boolean))
    for _ in while_(lambda: searching):
        its_count, its_mass = _tally(tokens, scores, from_ordered(middle.to(i32)))
        suffices = enough(its_count, its_mass)
        with when(suffices):
            low.set(middle)
            above_low.set(its_count)
        with when(~suffices | middle.equals(high)):
            high.set(middle)
            count.set(its_count)
            mass.set(its_mass)
        middle.set((low + high) >> 1)
        searching.set((high - low > 1) & (above_low - count > 1))

    kept, certain = Variable(0), from_ordered(high.to(i32))
    for place in tokens.places_above(scores, from_ordered(low.to(i32))):
        needed = (scores[place] <= certain) & ~enough(count, mass)
        with when(needed):
            count += 1
            mass += tokens.weights[place].to(f64)
        with when(needed | (scores[place] > certain)):
            tokens.logits[kept], tokens.ids[kept] = tokens.logits[place], tokens.id_at(place)
            kept += 1
    tokens.end_at(kept)


def _tally(tokens: Candidates, scores: Pointer, bar: Value) -> tuple[Value, Value]:
    """The number and the weight of those that score above `bar`."""
    counts, masses = Variable(zeros(i32)), Variable(zeros(f64))
    for start in tokens.vectors():
        above = scores.vector(start) > bar
        counts += above.to(i32)
        masses += where(above, tokens.weights.vector(start), 0).to(f64)
    return fold(counts.get()).to(i64), fold(masses.get())
