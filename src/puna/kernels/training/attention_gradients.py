"""The gradients of attention, from scores that are computed again. Those of the queries come first."""

from functools import cache

from puna.graph import ops
from puna.jit.arithmetic import fma
from puna.jit.control import loop
from puna.jit.pointers import Floats, Ints, Longs
from puna.jit.types import LANES, i32
from puna.jit.values import Variable, as_index, zeros
from puna.kernels.tasks import Task, TaskKernel, task_kernel
from puna.kernels.training.attention import Block, Head, heads_of
from puna.kernels.training.loss import odds
from puna.kernels.training.tiles import SIDE

# What the first kernel notes for the second, for each head and query:
# the top score, the softmax's factor, and the weighted mean of its weights' gradients.
NOTES = 3


@cache
def query_gradients(op: ops.Attention, capacity: int) -> TaskKernel:
    """A task for each head of 32 queries."""

    @task_kernel("attention to queries", Block.scratch_bytes(op, capacity))
    def kernel(
        task: Task, out: Floats, notes: Floats, gradient: Floats, q: Floats, k: Floats, v: Floats,
        tokens: Longs, positions: Ints,
    ) -> None:  # fmt: skip
        block = Block(op, task, op.heads, tokens[0])
        (queries, keys, values), (first, count) = (
            heads_of(op, block.head, q, k, v),
            block.keys_seen(positions),
        )
        products, weights, pulls = (block.panel(capacity) for _ in range(3))
        keys.dot(products, first, count, block.load(queries))
        values.dot(pulls, first, count, block.load(Head.of(gradient, block.head, op.heads, op.value_size)))
        for lane in loop(0, SIDE, LANES):
            top, factor = block.softmax(weights, products, positions, lane)
            mean = Variable(zeros())
            for place in loop(lane, count * SIDE, SIDE):
                mean.set(fma(weights.vector(place), pulls.vector(place), mean))
            for place in loop(lane, count * SIDE, SIDE):
                slope = block.slope(products.vector(place))
                pulls[place] = weights.vector(place) * (pulls.vector(place) - mean) * slope
            for number, note in enumerate((top, factor, mean)):
                notes[(block.head * NOTES + number) * capacity + block.first + lane] = note
        keys.mix(sums := block.blank(op.key_size), first, count, pulls)
        block.save(Head.of(out, block.head, op.heads, op.key_size), sums)

    return kernel


@cache
def key_and_value_gradients(op: ops.Attention, capacity: int) -> TaskKernel:
    """A task for each KV head of 32 keys. `ends` has for each token the end of its text."""
    group = op.heads // op.kv_heads

    @task_kernel("attention to keys", Block.scratch_bytes(op, capacity))
    def kernel(
        task: Task, key_out: Floats, value_out: Floats, notes: Floats, gradient: Floats, q: Floats, k: Floats,
        v: Floats, tokens: Longs, positions: Ints, ends: Ints,
    ) -> None:  # fmt: skip
        block = Block(op, task, op.kv_heads, tokens[0])
        first, count = block.first, as_index(ends[block.first + block.count - 1]) - block.first
        keys, values = map(block.load, heads_of(op, block.head * group, q, k, v)[1:])
        key_sums, value_sums = block.blank(op.key_size), block.blank(op.value_size)
        weights, pulls = block.panel(capacity), block.panel(capacity)
        for head in loop(block.head * group, (block.head + 1) * group):
            queries = Head.of(q, head, op.heads, op.key_size)
            gradients = Head.of(gradient, head, op.heads, op.value_size)
            queries.dot(weights, first, count, keys)
            gradients.dot(pulls, first, count, values)
            for query in loop(first, first + count):
                top, factor, mean = (notes[(head * NOTES + n) * capacity + query] for n in range(NOTES))
                for lane in range(0, SIDE, LANES):
                    place = (query - first) * SIDE + lane
                    product, distance = weights.vector(place), query.to(i32) - block.tokens(lane)
                    weights[place] = weight = (
                        odds(block.score(product, distance, positions[query]) - top) * factor
                    )
                    pulls[place] = weight * (pulls.vector(place) - mean) * block.slope(product)
            gradients.mix(value_sums, first, count, weights)
            queries.mix(key_sums, first, count, pulls)
        block.save(Head.of(key_out, block.head, op.kv_heads, op.key_size), key_sums)
        block.save(Head.of(value_out, block.head, op.kv_heads, op.value_size), value_sums)

    return kernel
