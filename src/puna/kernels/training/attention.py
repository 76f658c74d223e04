"""Causal attention over texts that lie end to end. It keeps no scores for its gradients.

A task has 32 tokens along the lanes, so no sum crosses lanes. They are queries, except for the gradients
of keys and values.
"""

from dataclasses import dataclass
from functools import cache

from puna.graph import ops
from puna.jit.arithmetic import maximum, minimum, tanh
from puna.jit.control import loop
from puna.jit.pointers import Floats, Ints, Longs, Pointer
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Index, Value, Variable, as_index, table, where, zeros
from puna.kernels.tasks import Task, TaskKernel, row_stride, task_kernel
from puna.kernels.training.loss import odds
from puna.kernels.training.product import Strided, add_product, clear
from puna.kernels.training.tiles import SIDE

HIDDEN = -1e30  # The score of a key that a query does not see.


@dataclass(frozen=True)
class Head:
    """One head's columns of a tensor."""

    start: Pointer
    stride: int
    size: int

    @classmethod
    def of(cls, tensor: Pointer, number: Value, heads: int, size: int) -> "Head":
        return cls(tensor + number * size, row_stride(heads * size), size)

    def dot(self, out: Pointer, first: Value, count: Value, panel: Pointer) -> None:
        """A line for each of these tokens: its products with the lanes' tokens."""
        clear(out, count)
        add_product(out, Strided(self.start + first * self.stride, self.stride, 1), panel, count, self.size)

    def mix(self, sums: Pointer, first: Value, count: Value, weights: Pointer) -> None:
        """Add these tokens' rows to each lane, with a line of weights for each."""
        add_product(
            sums, Strided(self.start + first * self.stride, 1, self.stride), weights, self.size, count
        )


class Block:
    """A task's tokens, its head, and its scratch memory."""

    def __init__(self, op: ops.Attention, task: Task, heads: int, tokens: Value) -> None:
        self.op, self.head, self.first = op, task.index % heads, task.index // heads * SIDE
        self.count, self._free = minimum(tokens - self.first, SIDE), task.scratch.view(f32)

    @staticmethod
    def scratch_bytes(op: ops.Attention, capacity: int) -> int:
        return 4 * SIDE * (3 * capacity + 2 * (op.key_size + op.value_size))

    def panel(self, lines: int) -> Pointer:
        taken, self._free = self._free, self._free + lines * SIDE
        return taken

    def blank(self, lines: int) -> Pointer:
        clear(panel := self.panel(lines), lines)
        return panel

    def load(self, head: Head) -> Pointer:
        panel = self.blank(head.size)
        for lane in loop(self.count):
            for column in loop(head.size):
                panel[column * SIDE + lane] = head.start[(self.first + lane) * head.stride + column]
        return panel

    def save(self, head: Head, panel: Pointer) -> None:
        for lane in loop(self.count):
            for column in loop(head.size):
                head.start[(self.first + lane) * head.stride + column] = panel[column * SIDE + lane]

    def tokens(self, lane: Index) -> Value:
        return table(range(LANES), i32) + (self.first + lane).to(i32)

    def reach(self, position: Value) -> Value:
        """How far back a query sees."""
        return minimum(position, self.op.window - 1) if self.op.window else position

    def score(self, product: Value, distance: Value, position: Value) -> Value:
        score, cap = product * self.op.scale, self.op.softcap
        seen = (distance >= 0) & (distance <= self.reach(position))
        return where(seen, cap * tanh(score * (1 / cap)) if cap else score, HIDDEN)

    def slope(self, product: Value) -> Value | float:
        """Of a score, with respect to the product of its query and key."""
        if not self.op.softcap:
            return self.op.scale
        capped = tanh(product * (self.op.scale / self.op.softcap))
        return (1 - capped * capped) * self.op.scale

    def keys_seen(self, positions: Pointer) -> tuple[Value, Value]:
        """The first and the count."""
        reach = as_index(self.reach(positions[self.first]))
        return self.first - reach, reach + self.count

    def softmax(
        self, out: Pointer, products: Pointer, positions: Pointer, lane: Value
    ) -> tuple[Value, Value]:
        """For a vector of queries. Returns the top score and the factor that makes the odds add up to 1."""
        (first, count), top, total = self.keys_seen(positions), Variable(zeros() + HIDDEN), Variable(zeros())
        position = positions.vector(self.first + lane)
        for key in loop(count):
            distance = self.tokens(lane) - (first + key).to(i32)
            out[key * SIDE + lane] = score = self.score(
                products.vector(key * SIDE + lane), distance, position
            )
            top.set(maximum(score, top))
        for place in loop(lane, count * SIDE, SIDE):
            out[place] = weight = odds(out.vector(place) - top)
            total += weight
        factor = 1 / total
        for place in loop(lane, count * SIDE, SIDE):
            out[place] = out.vector(place) * factor
        return top.get(), factor


def heads_of(op: ops.Attention, head: Value, query: Pointer, key: Pointer, value: Pointer) -> list[Head]:
    shared = head // (op.heads // op.kv_heads)
    return [
        Head.of(query, head, op.heads, op.key_size),
        Head.of(key, shared, op.kv_heads, op.key_size),
        Head.of(value, shared, op.kv_heads, op.value_size),
    ]


@cache
def attend(op: ops.Attention, capacity: int) -> TaskKernel:
    """A task for each head of 32 queries."""

    @task_kernel("attention", Block.scratch_bytes(op, capacity))
    def kernel(
        task: Task, out: Floats, q: Floats, k: Floats, v: Floats, tokens: Longs, positions: Ints
    ) -> None:
        block = Block(op, task, op.heads, tokens[0])
        (queries, keys, values), seen = heads_of(op, block.head, q, k, v), block.keys_seen(positions)
        weights, mixed = block.panel(capacity), block.blank(op.value_size)
        keys.dot(weights, *seen, block.load(queries))
        for lane in loop(0, SIDE, LANES):
            block.softmax(weights, weights, positions, lane)
        values.mix(mixed, *seen, weights)
        block.save(Head.of(out, block.head, op.heads, op.value_size), mixed)

    return kernel
