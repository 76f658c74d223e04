"""The arithmetic of attention, for a few rows and one span of the context."""

import math
from collections.abc import Iterator

from puna.graph.batch import PAGE_TOKENS
from puna.jit.arithmetic import fma, fold, lanes_below, maximum, minimum, tanh
from puna.jit.control import loop
from puna.jit.pointers import Pointer
from puna.jit.trace import target
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Value, Variable, constant, table, where, zeros
from puna.kernels.attention_rows import LOWEST_PEAK, MOST_TILE_ROWS, NO_SCORE, SPAN, Rows, weight_of
from puna.kernels.tasks import Task, prefetch_share, rounded_up


class Tile:
    """`size` rows from `first` on, and so many `slots` from `span` on."""

    def __init__(self, rows: Rows, task: Task, first: Value, size: int, span: Value, slots: Value) -> None:
        self.rows, self.segment, self.layout, self.op = rows, rows.segment, rows.layout, rows.op
        self._first, self._size, self._span, self._slots = first, size, span, slots
        self.scores = task.scratch.view(f32)  # [row of the tile][slot of the span]
        self.peaks = self.scores + MOST_TILE_ROWS * SPAN
        self.totals = self.peaks + MOST_TILE_ROWS
        self.factors = self.totals + MOST_TILE_ROWS  # [row of the tile][earlier spans', this span's]

    def score(self) -> None:
        """Fill `scores`."""
        first, size, span, slots = self._first, self._size, self._span, self._slots
        width, state_floats = (
            min(PAGE_TOKENS // LANES, _accumulators() // size),
            self.rows.state_floats(self.op),
        )
        queries = self.rows.query(first)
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

    def soften(self) -> None:
        """Turn the scores into weights, and work out how this span merges with the earlier ones."""
        first, size, span, slots = self._first, self._size, self._span, self._slots
        for place in loop(size):
            scores, visible = self.scores + place * SPAN, maximum(self.rows.visible(first + place) - span, 0)
            if self.op.softcap or self.op.bias != "none":
                for start in loop(0, slots, LANES):
                    scores[start] = self._adjusted(scores.vector(start), first + place, span + start)
            if self.rows.starts_late:
                hidden = self.rows.oldest(first + place) - span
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
            state, peak = self.rows.state(first + place), self.peaks[place]
            overall = maximum(peak, state[0])
            earlier, this = weight_of(state[0] - overall), weight_of(peak - overall)
            state[0], state[1] = overall, fma(self.totals[place], this, state[1] * earlier)
            self.factors[2 * place], self.factors[2 * place + 1] = earlier, this

    def _adjusted(self, scores: Value, row: Value, first_slot: Value) -> Value:
        op, distance = self.op, first_slot - self.rows.slot(row)
        if op.softcap:
            scores = tanh(scores * (1 / op.softcap)) * op.softcap
        if op.bias == "slopes":
            slope = Pointer.at(self.rows.extras[0], f32)[self.rows.head(row)]
            return fma((table(range(LANES), i32) + distance.to(i32)).to(f32), slope, scores)
        if op.bias == "table":
            middle = op.reach + LANES
            entries = Pointer.at(self.rows.extras[0], f32) + (self.rows.head(row) * (2 * middle + 1) + middle)
            return scores + entries.vector(minimum(maximum(distance, -middle), op.reach))
        return scores

    def gather(self) -> None:
        """Merge the span's weighted values into the rows' results."""
        first, size = self._first, self._size
        kind, columns = self.layout.values, rounded_up(self.op.value_size, LANES)
        width = max(n for n in range(1, _accumulators() // size + 1) if columns % (n * LANES) == 0)
        stretch = math.lcm(width * LANES, kind.columns)  # It starts on a block.
        for part in loop(columns // stretch):
            for start in range(0, stretch, width * LANES):
                sums = [[Variable(zeros()) for _ in range(width)] for _ in range(size)]
                for slot, row in self._value_rows(prefetches=start == 0):
                    blocks = row + part * kind.row_bytes(stretch)
                    stored = [kind.decode_row(blocks, start + n * LANES) for n in range(width)]
                    _add_products(sums, stored, [(self.scores + slot)[r * SPAN] for r in range(size)])
                for r, row_sums in enumerate(sums):
                    result = self.rows.result(first + r) + (part * stretch + start)
                    earlier, this = self.factors[2 * r], self.factors[2 * r + 1]
                    for n, total in enumerate(row_sums):
                        result[n * LANES] = fma(total, this, result.vector(n * LANES) * earlier)

    def _value_rows(self, prefetches: bool) -> Iterator[tuple[Value, Pointer]]:
        span, slots = self._span, self._slots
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


def _accumulators() -> int:
    return target().float_tile.vectors * target().float_tile.tokens


def _add_products(sums: list[list[Variable]], stored: list[Value], scalars: list[Value]) -> None:
    for row_sums, scalar in zip(sums, scalars, strict=True):
        spread = scalar.splat()
        for total, vector in zip(row_sums, stored, strict=True):
            total.set(fma(vector, spread, total))
