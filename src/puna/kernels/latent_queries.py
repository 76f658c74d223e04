"""The arithmetic of latent attention, for one vector of queries."""

import math
from collections.abc import Iterator

from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS
from puna.jit.arithmetic import fma, maximum, minimum
from puna.jit.control import loop, vectors
from puna.jit.pointers import Pointer
from puna.jit.trace import target
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Value, Variable, constant, table, where, zeros
from puna.kernels.attention_rows import LOWEST_PEAK, NO_SCORE, weight_of
from puna.kernels.kv_cache import Segment
from puna.kernels.kv_types import LONGEST_ROTATION
from puna.kernels.tasks import prefetch_share, rounded_up, row_of

STEP, STRIPES = 96, 8  # Every instruction set's tile divides a step.


def _stride(op: ops.Attention) -> int:
    """Floats for a row and a tile past its end. An odd count of lines uses all sets of the CPU's cache."""
    return (rounded_up(op.key_size, LANES) + LANES) | LANES


def state_floats(op: ops.Attention) -> int:
    """A state is vectors: the highest score, the sum of the weights, and each column's weighted sum."""
    return (2 + _stride(op)) * LANES


def scratch_bytes(op: ops.Attention) -> int:
    return 4 * (3 * state_floats(op) + STEP * LANES + (STEP + 1) * _stride(op))


class Queries:
    """A vector's worth of a segment's queries, in scratch memory."""

    def __init__(self, segment: Segment, op: ops.Attention, number: Value, scratch: Pointer) -> None:
        self._segment, self._op, self._kind, self._stride = segment, op, segment.layout.values, _stride(op)
        self._first, last = number * LANES, segment.tokens * op.heads - 1
        self._count = minimum(last + 1 - self._first, LANES)
        places = minimum(table(range(LANES), i32) + self._first.to(i32), last.to(i32))
        self._slots = places // op.heads + segment.first_slot.to(i32)
        self.end = segment.first_slot + (self._first + self._count - 1) // op.heads + 1
        self._queries, self.stripe, self.merged = (scratch.view(f32) + n * state_floats(op) for n in range(3))
        self._scores = self.merged + state_floats(op)
        self._row = self._scores + STEP * LANES
        self._keys = self._row + self._stride
        # The value's columns, from the start of a stretch that a quantized cache rotates as one.
        stretch = math.gcd(op.key_size, LONGEST_ROTATION)
        self._columns = (op.key_size - op.value_size) // stretch * stretch, op.key_size

    def begin(self, queries: Pointer) -> None:
        size = self._op.key_size
        for lane in loop(LANES):
            query = self._place_in(queries, minimum(lane, self._count - 1), size)
            for column, count in vectors(size):
                self._row[column] = query.vector(column, count) * self._op.scale
            self._kind.rotate(self._row, size)
            for place in loop(size):
                self._queries[place * LANES + lane] = self._row[place]

    def clear(self, state: Pointer) -> None:
        state[0] = constant(LOWEST_PEAK, f32 * LANES)
        for place in loop(LANES, state_floats(self._op), LANES):
            state[place] = zeros()

    def attend(self, stripe: Value, state: Pointer) -> None:
        self.clear(state)
        for start in loop(stripe * STEP, self.end, STRIPES * STEP):
            slots = minimum(self.end - start, STEP)
            self._score(start, slots)
            self._gather(slots, state, self._soften(start, slots, state))

    def merge(self, stripe: Pointer) -> None:
        merged, peak = self.merged, maximum(self.merged.vector(), stripe.vector())
        earlier, this = weight_of(merged.vector() - peak), weight_of(stripe.vector() - peak)
        merged[0] = peak
        for place in loop(LANES, (2 + self._op.key_size) * LANES, LANES):
            merged[place] = fma(stripe.vector(place), this, merged.vector(place) * earlier)

    def finish(self, out: Pointer) -> None:
        op = self._op
        for lane in loop(self._count):
            for place in loop(op.key_size):
                self._row[place] = self.merged[(2 + place) * LANES + lane]
            self._kind.rotate(self._row, op.key_size)
            value, inverse = self._row + (op.key_size - op.value_size), 1 / self.merged[LANES + lane]
            for column, count in vectors(op.value_size):
                self._place_in(out, lane, op.value_size).store(
                    column, value.vector(column, count) * inverse, count
                )

    def _place_in(self, tensor: Pointer, lane: Value, size: int) -> Pointer:
        query, heads = self._first + lane, self._op.heads
        return row_of(tensor, self._segment.first_row + query // heads, heads * size) + query % heads * size

    def _stored(self, slot: Value) -> Pointer:
        slot = minimum(slot, self.end - 1)
        return self._segment.values(slot) + slot % PAGE_TOKENS * self._kind.row_bytes(self._op.key_size)

    def _score(self, start: Value, slots: Value) -> None:
        kind, size, tile = self._kind, self._op.key_size, target().float_tile.tokens
        for first in loop(0, slots, tile):
            for slot in loop(first, first + tile):
                stored, key = self._stored(start + slot), self._keys + slot * self._stride
                prefetch_share(self._stored(start + slot + tile), kind.row_bytes(size), 0, 1)
                for block in loop(-(-size // kind.columns)):
                    for column in range(0, kind.columns, LANES):
                        key[block * kind.columns + column] = kind.decode_row(
                            stored + block * kind.size, column
                        )
                key[rounded_up(size, LANES)] = zeros()
            keys = self._keys + first * self._stride
            for place, total in _sums(self._queries, size, keys, 1, self._stride):
                self._scores[(first + place) * LANES] = total

    def _soften(self, start: Value, slots: Value, state: Pointer) -> Value:
        """Turn the scores into weights, and give the factor by which the earlier ones shrink."""
        scores, peak, total = self._scores, Variable(state.vector()), Variable(zeros())
        for slot in loop(slots):
            score = where(self._slots < (start + slot).to(i32), NO_SCORE, scores.vector(slot * LANES))
            scores[slot * LANES] = score
            peak.set(maximum(score, peak))
        for slot in loop(slots):
            scores[slot * LANES] = weights = weight_of(scores.vector(slot * LANES) - peak)
            total += weights
        earlier = weight_of(state.vector() - peak)
        state[0], state[LANES] = peak, fma(state.vector(LANES), earlier, total)
        return earlier

    def _gather(self, slots: Value, state: Pointer, earlier: Value) -> None:
        for first in loop(*self._columns, target().float_tile.tokens):
            results = state + (2 + first) * LANES
            for place, total in _sums(self._scores, slots, self._keys + first, self._stride, 1):
                results[place * LANES] = fma(results.vector(place * LANES), earlier, total)


def _sums(
    terms: Pointer, count: Value | int, factors: Pointer, along: int, across: int
) -> Iterator[tuple[int, Value]]:
    """For each place of a tile, the sum of vector `n` of `terms` times `factors[n*along + place*across]`."""
    sums = [Variable(zeros()) for _ in range(target().float_tile.tokens)]
    for n in loop(count):
        term = terms.vector(n * LANES)
        for place, total in enumerate(sums):
            total.set(fma(term, (factors + n * along)[place * across].splat(), total))
    return enumerate(sums)
