"""Causal attention over paged keys and values.

A task's rows are its tokens' queries for all heads that share one KV head, so that each key is
read once for all of them. The context is cut into spans at fixed slots. Each span gets a softmax
of its own, and spans merge in order, so a row's result does not depend on the rows beside it.
"""

from functools import cache

from puna.graph.batch import PAGE_TOKENS
from puna.jit.arithmetic import exp, fma, fold, from_half, lanes_below, maximum, minimum
from puna.jit.control import loop, tiles, vectors, when
from puna.jit.pointers import Bytes, Floats, Ints, Longs, Pointer
from puna.jit.trace import target
from puna.jit.types import LANES, f32
from puna.jit.values import Value, Variable, constant, where, zeros
from puna.kernels.kv_cache import SEGMENT_TOKENS, CacheLayout, Segment
from puna.kernels.tasks import Task, TaskKernel, rounded_up, row_of, task_kernel

SPAN = 256
MOST_TILE_ROWS = 16
NO_SCORE = -3e38
NEGLIGIBLE = -50.0  # Weights below exp of this count as zero, which keeps slow denormal floats out.


def _weight(score: Value) -> Value:
    return where(score < NEGLIGIBLE, 0, exp(score))


class Rows:
    """A task's queries and running results, in scratch memory."""

    def __init__(self, segment: Segment, scratch: Pointer) -> None:
        self.segment, self.layout, self.op = segment, segment.layout, segment.layout.op
        self.group = self.op.heads // self.op.kv_heads
        self.count = segment.tokens * self.group
        self.scores = scratch.view(f32)  # [row of the tile][slot of the span]
        self.factors = self.scores + MOST_TILE_ROWS * SPAN  # [row of the tile][earlier spans', this span's]
        self._states = self.factors + 2 * MOST_TILE_ROWS

    @staticmethod
    def state_floats(layout: CacheLayout) -> int:
        return LANES + layout.value_stride + rounded_up(layout.op.key_size, LANES)

    def state(self, row: Value) -> Pointer:
        """The highest score so far, and the sum of the weights relative to it."""
        return self._states + row * self.state_floats(self.layout)

    def result(self, row: Value) -> Pointer:
        return self.state(row) + LANES

    def query(self, row: Value) -> Pointer:
        return self.result(row) + self.layout.value_stride

    def visible(self, row: Value) -> Value:
        return self.segment.first_slot + row // self.group + 1

    def place_in(self, tensor: Pointer, row: Value, head_size: int) -> Pointer:
        token = row_of(tensor, self.segment.first_row + row // self.group, self.op.heads * head_size)
        return token + (self.segment.head * self.group + row % self.group) * head_size

    def begin(self, queries: Pointer) -> None:
        for row in loop(self.count):
            query = self.place_in(queries, row, self.op.key_size)
            for column, count in vectors(self.op.key_size):
                self.query(row)[column] = query.vector(column, count) * self.op.scale
            for column in loop(0, self.layout.value_stride, LANES):
                self.result(row)[column] = zeros()
            self.state(row)[0], self.state(row)[1] = NO_SCORE, 0

    def score(self, first: Value, size: int, span: Value, slots: Value) -> None:
        """Fill `scores` for `size` rows and the span's first `slots` slots."""
        width = min(PAGE_TOKENS // LANES, _accumulators() // size)
        for start in loop(0, slots, width * LANES):
            keys = self.segment.keys(span + start) + start % PAGE_TOKENS
            values = self.segment.values(span + start)
            sums = [[Variable(zeros()) for _ in range(width)] for _ in range(size)]
            for column in loop(self.op.key_size):
                if size <= self.group:
                    values.prefetch(column * PAGE_TOKENS, level=2)
                stored = [from_half(keys.vector(column * PAGE_TOKENS + n * LANES)) for n in range(width)]
                queries = self.query(first) + column
                _add_products(
                    sums, stored, [queries[r * self.state_floats(self.layout)] for r in range(size)]
                )
            for r, row_sums in enumerate(sums):
                for n, total in enumerate(row_sums):
                    (self.scores + start)[r * SPAN + n * LANES] = total

    def soften(self, row: Value, place: Value, span: Value, slots: Value) -> None:
        """Turn one row's scores into weights, and work out how this span merges with the earlier ones."""
        scores, visible = self.scores + place * SPAN, self.visible(row) - span
        highest, total = Variable(constant(NO_SCORE, f32 * LANES)), Variable(zeros())
        for start in loop(0, slots, LANES):
            highest.set(maximum(where(lanes_below(visible - start), scores.vector(start), NO_SCORE), highest))
        peak = fold(highest, maximum)
        for start in loop(0, slots, LANES):
            weights = where(lanes_below(visible - start), _weight(scores.vector(start) - peak), 0)
            scores[start] = weights
            total += weights
        state = self.state(row)
        overall = maximum(peak, state[0])
        earlier, this = _weight(state[0] - overall), _weight(peak - overall)
        state[0], state[1] = overall, fma(fold(total), this, state[1] * earlier)
        self.factors[2 * place], self.factors[2 * place + 1] = earlier, this

    def gather(self, first: Value, size: int, span: Value, slots: Value) -> None:
        """Merge the span's weighted values into the results of `size` rows."""
        stride = self.layout.value_stride
        width = max(n for n in range(1, _accumulators() // size + 1) if stride % (n * LANES) == 0)
        last_slot = self.segment.first_slot + self.segment.tokens - 1
        for column in loop(0, stride, width * LANES):
            sums = [[Variable(zeros()) for _ in range(width)] for _ in range(size)]
            for start in loop(0, slots, PAGE_TOKENS):
                values = self.segment.values(span + start) + column
                next_keys = self.segment.keys(minimum(span + start + SPAN, last_slot)) + column
                for slot in loop(minimum(slots - start, PAGE_TOKENS)):
                    for n in range(0, width if size <= self.group else 0, 2):
                        next_keys.prefetch(slot * stride + n * LANES, level=2)
                    stored = [from_half(values.vector(slot * stride + n * LANES)) for n in range(width)]
                    weights = self.scores + (start + slot)
                    _add_products(sums, stored, [weights[r * SPAN] for r in range(size)])
            for r, row_sums in enumerate(sums):
                result, earlier, this = (
                    self.result(first + r) + column,
                    self.factors[2 * r],
                    self.factors[2 * r + 1],
                )
                for n, total in enumerate(row_sums):
                    result[n * LANES] = fma(total, this, result.vector(n * LANES) * earlier)

    def finish(self, out: Pointer) -> None:
        for row in loop(self.count):
            place, inverse = self.place_in(out, row, self.op.value_size), 1 / self.state(row)[1]
            for column, count in vectors(self.op.value_size):
                place.store(column, self.result(row).vector(column) * inverse, count)


def _accumulators() -> int:
    return target().float_tile.vectors * target().float_tile.tokens


def _add_products(sums: list[list[Variable]], stored: list[Value], scalars: list[Value]) -> None:
    for row_sums, scalar in zip(sums, scalars, strict=True):
        spread = scalar.splat()
        for total, vector in zip(row_sums, stored, strict=True):
            total.set(fma(vector, spread, total))


@cache
def attend(layout: CacheLayout) -> TaskKernel:
    group = layout.op.heads // layout.op.kv_heads
    scratch_floats = MOST_TILE_ROWS * (SPAN + 2) + SEGMENT_TOKENS * group * Rows.state_floats(layout)

    @task_kernel("attention", 4 * scratch_floats)
    def kernel(
        task: Task, out: Floats, queries: Floats, cache: Bytes, count: Longs, segments: Ints, pages: Ints
    ) -> None:
        rows = Rows(Segment(layout, task, cache, count, segments, pages), task.scratch)
        rows.begin(queries)
        most = target().float_tile.tokens
        for span in loop(0, rows.visible(rows.count - 1), SPAN):
            for first, size in tiles(rows.count, [most, min(group, most), 4]):
                slots = minimum(rows.visible(first + (size - 1)) - span, SPAN)
                with when(slots > 0):
                    rows.score(first, size, span, slots)
                    for place in loop(size):
                        rows.soften(first + place, place, span, slots)
                    rows.gather(first, size, span, slots)
        rows.finish(out)

    return kernel
