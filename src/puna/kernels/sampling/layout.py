"""Steps that fill the list or put it in order."""

import math

from puna.jit.arithmetic import any_lane
from puna.jit.control import loop, when
from puna.jit.pointers import Int, Pointer
from puna.jit.types import LANES, boolean, f32, i32, u16
from puna.jit.values import Value, Variable, constant, table, where
from puna.kernels.ranking import ordered
from puna.kernels.sampling.candidates import BANNED, Candidates, changed
from puna.kernels.sampling.program import step


@step
def copy(tokens: Candidates, allowed: Int) -> None:
    """Take the model's logits. `allowed` is 0, or the address of a bit for each token.

    A NaN or a positive infinity empties the list.
    """
    row, size = Pointer.at(tokens.source, f32), tokens.vocabulary.get()
    whole = size // LANES * LANES
    tokens.logits[size] = constant(BANNED, f32 * LANES)
    for place in loop(whole, size):  # The row ends inside its last vector, so that is read from here.
        tokens.logits[place] = row[place]
    bits, damaged = Variable(constant(-1, i32)), Variable(constant(0, boolean * LANES))
    for start in tokens.vectors():
        row.prefetch(start + 32 * LANES)
        logits = Pointer.at(where(start < whole, row.address, tokens.logits.address), f32).vector(start)
        damaged.set(damaged | ~(logits < math.inf))
        with when(allowed > 0):
            bits.set(Pointer.at(allowed, u16)[start // LANES].to(i32))
        barred = (table([1 << lane for lane in range(LANES)], i32) & bits).equals(0)
        tokens.logits[start] = where(barred, BANNED, changed(logits, logits))
    tokens.end_at(where(any_lane(damaged), 0, size), dense=True)


@step
def spread(tokens: Candidates) -> None:
    """Put each candidate back at the place of its id, where penalties look for it."""
    for start in tokens.vectors():
        tokens.spare[start] = tokens.logits.vector(start)
    for start in loop(0, tokens.vocabulary, LANES):
        tokens.logits[start] = constant(BANNED, f32 * LANES)
    for place in loop(tokens.count):
        tokens.logits[tokens.id_at(place)] = tokens.spare[place]
    tokens.end_at(tokens.vocabulary, dense=True)


@step
def sort(tokens: Candidates) -> None:
    """Best first, and without gaps. It is a radix sort, so ties stay in order."""
    count = Variable(0)
    for place in tokens.places_above(tokens.logits, BANNED):
        tokens.logits[count], tokens.ids[count] = tokens.logits[place], tokens.id_at(place)
        count += 1
    lists = (tokens.logits, tokens.ids), (tokens.weights, tokens.spare.view(i32))
    for byte in range(4):
        _sort_by_byte(byte, count, tokens.buckets, *lists[byte % 2], *lists[1 - byte % 2])
    tokens.end_at(count)


def _sort_by_byte(
    byte: int,
    count: Value,
    buckets: Pointer,
    logits: Pointer,
    ids: Pointer,
    to_logits: Pointer,
    to_ids: Pointer,
) -> None:
    def bucket_of(place: Value) -> Value:
        falling = ordered(logits[place]) ^ 0x7FFFFFFF  # Read without a sign, the highest is now least.
        return falling >> 8 * byte & 255

    for start in loop(0, 256, LANES):
        buckets[start] = constant(0, i32 * LANES)
    for place in loop(count):
        buckets[bucket_of(place)] += 1
    before = Variable(constant(0, i32))
    for bucket in loop(256):
        size, buckets[bucket] = buckets[bucket], before
        before += size
    for place in loop(count):
        bucket = bucket_of(place)
        to_logits[buckets[bucket]], to_ids[buckets[bucket]] = logits[place], ids[place]
        buckets[bucket] += 1
