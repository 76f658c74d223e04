"""The queries of one task of attention, and their results so far."""

from puna.graph import ops
from puna.jit.arithmetic import exp_in_range, maximum
from puna.jit.control import loop, vectors
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, f32
from puna.jit.values import Value, as_index, where, zeros
from puna.kernels.kv_cache import Segment
from puna.kernels.tasks import Task, rounded_up, row_of

SPAN = 256
MOST_TILE_ROWS = 16
TILE_FLOATS = MOST_TILE_ROWS * (SPAN + 4)  # The start of the scratch memory is the tile's.
NO_SCORE, LOWEST_PEAK = -3e38, -1e38  # Apart, so that a row with nothing to see gets no weights.
NEGLIGIBLE = -50.0  # Weights below exp of this count as zero, which keeps slow denormal floats out.


def weight_of(score: Value) -> Value:
    return where(score < NEGLIGIBLE, 0, exp_in_range(score))


class Rows:
    """A task's queries and running results, in scratch memory."""

    def __init__(self, segment: Segment, op: ops.Attention, group: int, task: Task) -> None:
        self.segment, self.layout, self.op, self.group = segment, segment.layout, op, group
        self.extras, self._states = task.operands, task.scratch.view(f32) + TILE_FLOATS
        self.count, self.starts_late = segment.tokens * self.group, op.window > 0 or op.sees == "reply"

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
            sinks = Pointer.at(self.extras[int(self.op.bias != "none")], f32) if self.op.has_sinks else None
            self.state(row)[0], self.state(row)[1] = (sinks[self.head(row)], 1) if sinks else (LOWEST_PEAK, 0)

    def finish(self, out: Pointer) -> None:
        for row in loop(self.count):
            self.layout.values.rotate(self.result(row), self.op.value_size)
            place, inverse = self.place_in(out, row, self.op.value_size), 1 / self.state(row)[1]
            for column, count in vectors(self.op.value_size):
                place.store(column, self.result(row).vector(column) * inverse, count)
