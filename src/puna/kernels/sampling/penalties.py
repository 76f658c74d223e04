"""Steps that change the logits of certain tokens. They need a dense list."""

from collections.abc import Iterator

from puna.jit.arithmetic import maximum, minimum
from puna.jit.control import loop, when, while_
from puna.jit.pointers import Int, Ints, Pointer
from puna.jit.types import f32, f64, i32, i64, u64
from puna.jit.values import Value, Variable, where
from puna.kernels.sampling.candidates import BANNED, Candidates, changed
from puna.kernels.sampling.logarithm import power
from puna.kernels.sampling.program import Double, step


def _known(tokens: Candidates, ids: Pointer, count: Value) -> Iterator[tuple[Value, Value]]:
    """Each place and id in a list, but for ids outside the vocabulary."""
    for place in loop(count):
        token = ids[place].to(i64)
        with when(token.view(u64) < tokens.vocabulary.view(u64)):
            yield place, token


@step
def bias(tokens: Candidates, count: Int, ids: Ints) -> None:
    """The amounts follow the ids, as floats."""
    for place, token in _known(tokens, ids, count):
        logit, amount = tokens.logits[token], ids.view(f32)[count + place]
        tokens.logits[token] = where(amount > BANNED, changed(logit, logit + amount), BANNED)


@step
def penalties(
    tokens: Candidates,
    repeat: Double,
    frequency: Double,
    presence: Double,
    exempt: Int,
    count: Int,
    recent: Ints,
) -> None:
    uses = tokens.spare.view(i32)
    for _, token in _known(tokens, recent, count):
        uses[token] = 0
    for _, token in _known(tokens, recent, count):
        uses[token] += 1
    for _, token in _known(tokens, recent, count):
        with when((uses[token] > 0) & ~token.equals(exempt)):
            logit = tokens.logits[token]
            scaled = where(logit > 0, logit / repeat.to(f32), logit * repeat.to(f32))
            penalty = uses[token].to(f32) * frequency.to(f32) + presence.to(f32)
            tokens.logits[token], uses[token] = changed(logit, scaled - penalty), 0


@step
def dry(
    tokens: Candidates, multiplier: Double, base: Double, allowed: Int, reach: Int, count: Int, latest: Ints
) -> None:
    """Penalize each token by the longest repetition, of at most `reach` tokens, that it would extend.

    `latest` has the sequence's last `count` tokens, newest first, and then room for as many integers.
    A token that is never to be penalized has a negative id there.
    """
    matches, longest = latest + count, tokens.spare.view(i32)
    _match_starts(latest, count, matches)
    for _, token in _known(tokens, latest, count - 1):
        longest[token] = -1
    for place, token in _known(tokens, latest, count - 1):
        longest[token] = maximum(minimum(matches[place + 1], reach.to(i32)), longest[token])
    for _, token in _known(tokens, latest, count - 1):
        excess = longest[token].to(i64) - allowed
        with when(excess >= 0):
            logit, penalty = tokens.logits[token], multiplier * power(base, excess.to(f64))
            tokens.logits[token], longest[token] = changed(logit, logit - penalty.to(f32)), -1


def _match_starts(items: Pointer, count: Value, lengths: Pointer) -> None:
    """For each place after the first, how many items from there equal the first ones: the Z algorithm."""
    start, end = Variable(0), Variable(0)  # The match that reaches furthest.
    for place in loop(1, count):
        length = Variable(0)
        with when(place < end):
            length.set(minimum(lengths[place - start].to(i64), end - place))
        for _ in while_(lambda: (place + length < count) & items[length].equals(items[place + length])):
            length += 1
        lengths[place] = length.to(i32)
        with when(place + length > end):
            start.set(place)
            end.set(place + length)
