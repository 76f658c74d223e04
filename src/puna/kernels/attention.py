"""Attention over paged keys and values.

A task's rows are its tokens' queries for heads that share one KV head, so that each key is
read once for all of them. The context is cut into spans at fixed slots. Each span gets a softmax
of its own, and spans merge in order, so a row's result does not depend on the rows beside it.
"""

import math
from collections.abc import Iterator
from functools import cache

from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS
from puna.jit.arithmetic import exp_in_range, fma, fold, lanes_below, maximum, minimum, tanh
from puna.jit.control import loop, tiles, vectors, when
from puna.jit.pointers import Bytes, Floats, Ints, Longs, Pointer
from puna.jit.trace import target
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Value, Variable, as_index, constant, table, where, zeros
from puna.kernels.kv_cache import SEGMENT_TOKENS, CacheLayout, Segment
from puna.kernels.tasks import Task, TaskKernel, prefetch_share, rounded_up, row_of, task_kernel

SPAN = 256
MOST_TILE_ROWS = 16
NO_SCORE, LOWEST_PEAK = -3e38, -1e38  # Apart, so that a row with nothing to see gets no weights.
NEGLIGIBLE = -50.0  # Weights below exp of this count as zero, which keeps slow denormal floats out.


def weight_of(score: Value) -> Value:
    return where(score < NEGLIGIBLE, 0, exp_in_range(score))


class Rows:
    """A task's queries and running results, in scratch memory."""

    def __init__(self, segment: Segment, op: ops.Attention, group: int, task: Task) -> None:
        self.segment, self.layout, self.op, self.group = segment, segment.layout, op, group
        self._extras, scratch = task.operands, task.scratch
        self.count, self.starts_late = segment.tokens * self.group, op.window > 0 or op.sees == "reply"
        self.scores = scratch.view(f32)  # [row of the tile][slot of the span]
        self.peaks = self.scores + MOST_TILE_ROWS * SPAN
        self.totals = self.peaks + MOST_TILE_ROWS
        self.factors = self.totals + MOST_TILE_ROWS  # [row of the tile][earlier spans', this span's]
        self._states = self.factors + 2 * MOST_TILE_ROWS

    @staticmethod
    def state_floats(op: ops.Attention) -> int:
        return LANES + rounded_up(op.value_size, LANES) + rounded_up(op.key_size, LANES)

    def state(self, row: Value) -> Pointer:
        """The highest score so far, and the sum of the weights relative to it."""
        return self._states + row * self.state_floats(self.op)

    def result(self, row: Value) -> Pointer:
        return self.state(row) + LANES

    def query(self, row: Value) -> Pointer:
        return self.result(row) + rounded_up(self.op.value_size, LANES)

    def slot(self, row: Value) -> Value:
        return self.segment.first_slot + row // self.group

    def head(self, row: Value) -> Value:
        return self.segment.share * self.group + row % self.group

    def oldest(self, row: Value) -> Value:
        """A row sees from this slot on, and before the slot `visible`."""
        if self.op.sees == "reply":
            return self.segment.text_end
        return maximum(self.slot(row) - (self.op.window - 1), 0) if self.op.window else as_index(0)

    def visible(self, row: Value) -> Value:
        return self.slot(row) + 1 if self.op.causal else self.segment.text_end

    def place_in(self, tensor: Pointer, row: Value, head_size: int) -> Pointer:
        token = row_of(tensor, self.segment.first_row + row // self.group, self.op.heads * head_size)
        return token + self.head(row) * head_size

    def begin(self, queries: Pointer) -> None:
        for row in loop(self.count):
            query = self.place_in(queries, row, self.op.key_size)
            for column, count in vectors(self.op.key_size):
                self.query(row)[column] = query.vector(column, count) * self.op.scale
            self.layout.keys.rotate(self.query(row), self.op.key_size)
            for column in loop(0, self.op.value_size, LANES):
                self.result(row)[column] = zeros()
            sinks = Pointer.at(self._extras[int(self.op.bias != "none")], f32) if self.op.has_sinks else None
            self.state(row)[0], self.state(row)[1] = (sinks[self.head(row)], 1) if sinks else (LOWEST_PEAK, 0)

    def score(self, first: Value, size: int, span: Value, slots: Value) -> None:
        """Fill `scores` for `size` rows and the span's first `slots` slots."""
        width, state_floats = min(PAGE_TOKENS // LANES, _accumulators() // size), self.state_floats(self.op)
        queries = self.query(first)
        for start in loop(0, slots, width * LANES):
            keys, values = self.segment.keys(span + start), self.segment.values(span + start)
            places = [start % PAGE_TOKENS + n * LANES for n in range(width)]
            sums = [[Variable(zeros()) for _ in range(width)] for _ in range(size)]
            for column, stored in self.layout.keys.decode_columns(keys, self.op.key_size, places):
                prefetch_share(values, self.layout.value_page_bytes, column, self.op.key_size)
                _add_products(sums, stored, [(queries + column)[r * state_floats] for r in range(size)])
            for r, row_sums in enumerate(sums):
                for n, total in enumerate(row_sums):
                    (self.scores + start)[r * SPAN + n * LANES] = total

    def soften(self, first: Value, size: int, span: Value, slots: Value) -> None:
        """Turn the scores into weights, and work out how this span merges with the earlier ones."""
        for place in loop(size):
            scores, visible = self.scores + place * SPAN, maximum(self.visible(first + place) - span, 0)
            if self.op.softcap or self.op.bias != "none":
                for start in loop(0, slots, LANES):
                    scores[start] = self._adjusted(scores.vector(start), first + place, span + start)
            if self.starts_late:
                hidden = self.oldest(first + place) - span
                for start in loop(0, minimum(hidden, slots), LANES):
                    scores[start] = where(lanes_below(hidden - start), NO_SCORE, scores.vector(start))
            for start in loop(visible // LANES * LANES, (slots + (LANES - 1)) // LANES * LANES, LANES):
                scores[start] = where(lanes_below(visible - start), scores.vector(start), NO_SCORE)
            highest = Variable(constant(LOWEST_PEAK, f32 * LANES))
            for start in loop(0, slots, LANES):
                highest.set(maximum(scores.vector(start), highest))
            self.peaks[place] = fold(highest, maximum)
        # In loops of their own, so that one row's long chain of steps overlaps the next row's.
        for place in loop(size):
            scores, peak, total = self.scores + place * SPAN, self.peaks[place], Variable(zeros())
            for start in loop(0, slots, LANES):
                scores[start] = weights = weight_of(scores.vector(start) - peak)
                total += weights
            self.totals[place] = fold(total)
        for place in loop(size):
            state, peak = self.state(first + place), self.peaks[place]
            overall = maximum(peak, state[0])
            earlier, this = weight_of(state[0] - overall), weight_of(peak - overall)
            state[0], state[1] = overall, fma(self.totals[place], this, state[1] * earlier)
            self.factors[2 * place], self.factors[2 * place + 1] = earlier, this

    def _adjusted(self, scores: Value, row: Value, first_slot: Value) -> Value:
        op, distance = self.op, first_slot - self.slot(row)
        if op.softcap:
            scores = tanh(scores * (1 / op.softcap)) * op.softcap
        if op.bias == "slopes":
            slope = Pointer.at(self._extras[0], f32)[self.head(row)]
            return fma((table(range(LANES), i32) + distance.to(i32)).to(f32), slope, scores)
        if op.bias == "table":
            middle = op.reach + LANES
            entries = Pointer.at(self._extras[0], f32) + (self.head(row) * (2 * middle + 1) + middle)
            return scores + entries.vector(minimum(maximum(distance, -middle), op.reach))
        return scores

    def gather(self, first: Value, size: int, span: Value, slots: Value) -> None:
        """Merge the span's weighted values into the results of `size` rows."""
        kind, columns = self.layout.values, rounded_up(self.op.value_size, LANES)
        width = max(n for n in range(1, _accumulators() // size + 1) if columns % (n * LANES) == 0)
        stretch = math.lcm(width * LANES, kind.columns)  # It starts on a block.
        for part in loop(columns // stretch):
            for start in range(0, stretch, width * LANES):
                sums = [[Variable(zeros()) for _ in range(width)] for _ in range(size)]
                for slot, row in self._value_rows(span, slots, prefetches=start == 0):
                    blocks = row + part * kind.row_bytes(stretch)
                    stored = [kind.decode_row(blocks, start + n * LANES) for n in range(width)]
                    _add_products(sums, stored, [(self.scores + slot)[r * SPAN] for r in range(size)])
                for r, row_sums in enumerate(sums):
                    result = self.result(first + r) + (part * stretch + start)
                    earlier, this = self.factors[2 * r], self.factors[2 * r + 1]
                    for n, total in enumerate(row_sums):
                        result[n * LANES] = fma(total, this, result.vector(n * LANES) * earlier)

    def _value_rows(self, span: Value, slots: Value, prefetches: bool) -> Iterator[tuple[Value, Pointer]]:
        last_slot = self.segment.first_slot + self.segment.tokens - 1
        for start in loop(0, slots, PAGE_TOKENS):
            values = self.segment.values(span + start)
            next_keys = self.segment.keys(minimum(span + start + SPAN, last_slot))
            # In the prompt's slots this layer has what an earlier sequence left, which may not be finite.
            first = maximum(self.segment.text_end - (span + start), 0) if self.op.sees == "reply" else 0
            for slot in loop(first, minimum(slots - start, PAGE_TOKENS)):
                if prefetches:
                    prefetch_share(next_keys, self.layout.key_page_bytes, slot, PAGE_TOKENS)
                yield start + slot, values + slot * self.layout.values.row_bytes(self.op.value_size)

    def finish(self, out: Pointer) -> None:
        for row in loop(self.count):
            self.layout.values.rotate(self.result(row), self.op.value_size)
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


def heads_in_a_task(op: ops.Attention, threads: int) -> int:
    """All that share a KV head, unless they would overflow the cache or leave threads idle in decoding."""
    group = op.heads // op.kv_heads
    most = min(MOST_TILE_ROWS, max(op.heads // threads, 2))
    return max(count for count in range(1, most + 1) if group % count == 0)


@cache
def attend(layout: CacheLayout, op: ops.Attention, group: int) -> TaskKernel:
    """Its operands are the slopes, or the table with each end repeated for a vector, and then the sinks."""
    scratch_floats = MOST_TILE_ROWS * (SPAN + 4) + SEGMENT_TOKENS * group * Rows.state_floats(op)

    @task_kernel("attention", 4 * scratch_floats)
    def kernel(
        task: Task, out: Floats, queries: Floats, cache: Bytes, count: Longs, segments: Ints, pages: Ints
    ) -> None:
        segment = Segment(layout, task, cache, count, segments, pages, op.heads // op.kv_heads // group)
        rows, most = Rows(segment, op, group, task), target().float_tile.tokens
        rows.begin(queries)
        for span in loop(rows.oldest(as_index(0)) // SPAN * SPAN, rows.visible(rows.count - 1), SPAN):
            for first, size in tiles(rows.count, [most, min(group, most), 4]):
                start = span
                if rows.starts_late:  # Earlier pages would only add zeros.
                    start = maximum(rows.oldest(first) // PAGE_TOKENS * PAGE_TOKENS, span)
                slots = minimum(rows.visible(first + (size - 1)), span + SPAN) - start
                with when(slots > 0):
                    rows.score(first, size, start, slots)
                    rows.soften(first, size, start, slots)
                    rows.gather(first, size, start, slots)
        rows.finish(out)

    return kernel
