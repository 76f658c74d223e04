"""Layers that keep a state of fixed size. Tokens pass one by one, so a chunk has the bits of decoding.

A task is one stripe of the state's columns for one chunk. A stripe stays in the first-level cache.
"""

import math
from collections.abc import Iterator
from functools import cache

from puna.graph import ops
from puna.jit.arithmetic import fma, lanes_below
from puna.jit.control import loop
from puna.jit.pointers import Floats, Ints, Pointer
from puna.jit.types import LANES, f32
from puna.jit.values import Value, Variable, as_index, where, zeros
from puna.kernels.tasks import Task, TaskKernel, rounded_up, row_of, row_stride, task_kernel

LEG_FIELDS = 4  # Its first row, the row after its last, and the slots that it leads from and to.
CONVOLVED_COLUMNS = 256
FORGOTTEN = 1e-20  # A smaller decay counts as zero, which keeps slow denormal floats out.


def stripes(op: ops.Recurrent) -> int:
    if isinstance(op, ops.Convolve):
        return -(-op.taps.shape[0] // CONVOLVED_COLUMNS)
    return op.heads * op.value_size // _stripe_columns(op)


def state_floats(op: ops.Recurrent) -> int:
    """Saved sequences hold states as they lie here, so this layout must not change."""
    if isinstance(op, ops.Convolve):
        return stripes(op) * CONVOLVED_COLUMNS * (op.taps.shape[1] - 1)
    return stripes(op) * op.key_size * rounded_up(_stripe_columns(op), LANES)


def _stripe_columns(op: ops.Recur) -> int:
    return math.gcd(op.value_size, 2 * LANES)


def _tokens(
    task: Task, states: Pointer, chunks: Pointer, legs: Pointer, count: int, floats: int
) -> Iterator[tuple[Value, Pointer, Pointer]]:
    """Each token's row, with where the task's stripe, one of `count`, is before it and after it."""
    chunk, own = task.index // count, states + task.index % count * floats
    for leg in loop(as_index(chunks[2 * chunk]), as_index(chunks[2 * chunk + 1])):
        first, end, source, target = (as_index(legs[leg * LEG_FIELDS + field]) for field in range(LEG_FIELDS))
        for row in loop(first, end):
            yield (
                row,
                own + where(row > first, target, source) * (count * floats),
                own + target * (count * floats),
            )


@cache
def convolve(width: int, length: int) -> TaskKernel:
    """`taps` has a row for each token of the few, oldest first."""
    count = -(-width // CONVOLVED_COLUMNS)

    @task_kernel("convolve")
    def kernel(
        task: Task, out: Floats, states: Floats, chunks: Ints, legs: Ints, x: Floats, taps: Floats
    ) -> None:
        start = task.index % count * CONVOLVED_COLUMNS
        columns = where(width - start < CONVOLVED_COLUMNS, width - start, CONVOLVED_COLUMNS)
        for row, before, after in _tokens(
            task, states, chunks, legs, count, CONVOLVED_COLUMNS * (length - 1)
        ):
            for column in loop(0, columns, LANES):
                recent = [(before + age * CONVOLVED_COLUMNS).vector(column) for age in range(length - 1)]
                newest = row_of(x, row, width).vector(start + column)
                recent.append(where(lanes_below(columns - column), newest, 0))  # Saved states hold no litter.
                total = zeros()
                for age, values in enumerate(recent):
                    total = fma(values, (taps + age * row_stride(width)).vector(start + column), total)
                row_of(out, row, width)[start + column] = total
                for age, values in enumerate(recent[1:]):
                    (after + age * CONVOLVED_COLUMNS)[column] = values

    return kernel


@cache
def recur(op: ops.Recur) -> TaskKernel:
    """Values lie along the lanes, so no sum crosses them. The rates or the bonus are an operand."""
    columns, size = _stripe_columns(op), op.key_size
    lanes, starts, line = min(columns, LANES), range(0, columns, LANES), rounded_up(columns, LANES)

    @task_kernel("recur")
    def kernel(
        task: Task, out: Floats, states: Floats, chunks: Ints, legs: Ints,
        queries: Floats, keys: Floats, values: Floats, decays: Floats,
    ) -> None:  # fmt: skip
        first = task.index % stripes(op) * columns
        head = first // op.value_size
        key_head = head % op.key_heads if op.keys_take_turns else head // (op.heads // op.key_heads)
        decay_count = size if op.decays_by_column else 1
        for row, before, after in _tokens(task, states, chunks, legs, stripes(op), size * line):
            query, key = (
                _piece(each, row, op.key_heads * size, key_head * size, size) for each in (queries, keys)
            )
            decay = _piece(decays, row, op.heads * decay_count, head * decay_count, decay_count)
            given, result = (
                _piece(each, row, op.heads * op.value_size, first, columns) for each in (values, out)
            )
            value = [given.vector(at, lanes) for at in starts]
            factor = _kept(decay[0])
            if op.rule == "delta":
                rate = row_of(Pointer.at(task.operands[0], f32), row, op.heads)[head]
                recalled = [Variable(zeros()) for _ in starts]
                for index in loop(size):
                    for at, total in zip(starts, recalled, strict=True):
                        total.set(fma(before.vector(index * line + at), key[index], total))
                value = [(new - old * factor) * rate for new, old in zip(value, recalled, strict=True)]
            results = [Variable(zeros()) for _ in starts]
            for index in loop(size):
                own_key, own_query = key[index].splat(), query[index].splat()
                kept = _kept(decay[index]) if op.decays_by_column else factor
                for at, new, total in zip(starts, value, results, strict=True):
                    old = before.vector(index * line + at)
                    if op.rule == "bonus":
                        bonus, outer = Pointer.at(task.operands[0], f32)[head * size + index], new * own_key
                        state, seen = fma(old, kept, outer), fma(outer, bonus, old)
                    else:
                        state = seen = fma(new, own_key, old * kept)
                    after[index * line + at] = state
                    total.set(fma(seen, own_query, total))
            for at, total in zip(starts, results, strict=True):
                result.store(at, total, lanes)

    return kernel


def _piece(tensor: Pointer, row: Value, width: int, start: Value, count: int) -> Pointer:
    """Rows are too far apart for the CPU to foresee, so this fetches the next token's piece too."""
    piece = row_of(tensor, row, width) + start
    for column in range(0, count, LANES):
        piece.prefetch(row_stride(width) + column)
    return piece


def _kept(decay: Value) -> Value:
    return where(decay < FORGOTTEN, 0, decay).splat()
