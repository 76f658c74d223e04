"""Kernels that measure a model: its activations, its predictions, and whether its weights are numbers."""

from enum import IntEnum
from functools import cache

from puna.graph import ops
from puna.jit.arithmetic import exp, fold, lanes_below, maximum, minimum
from puna.jit.control import loop, when
from puna.jit.pointers import Bytes, Doubles, Floats, Int, Longs, Pointer
from puna.jit.types import LANES, Type, f32, f64, i32, i64
from puna.jit.values import Value, Variable, as_index, constant, table, where, zeros
from puna.kernels.tasks import Task, TaskKernel, rounded_up, row_of, task_kernel

LOWEST = -3e38
SCAN_BLOCKS = 2**16


@cache
def add_squares(width: int, route: ops.Route | None, repeat: int) -> TaskKernel:
    """Add to each expert's row of sums, which ends with a count. `x` has `repeat` rows for a token.

    A task is a vector of columns and adds the tokens in order, so neither threads nor steps change a bit.
    """
    used, padded = route.used if route else 1, rounded_up(width, LANES)

    @task_kernel("add squares")
    def kernel(task: Task, out: Doubles, x: Floats, tokens: Longs, routing: Floats) -> None:
        column = task.index * LANES
        for row in loop(tokens[0] * used):
            expert = as_index(row_of(routing, row // used, 2 * used)[row % used]) if route else 0
            sums = out + expert * (padded + 1)
            value = row_of(x, row // (used // repeat), width).vector(column).to(f64)
            sums[column] = sums.vector(column) + value * value
            with when(task.index.equals(0)):
                sums[padded] += 1

    return kernel


class Summary(IntEnum):
    """The doubles that stand for a row of logits. A token's odds are `exp(logit - PEAK)`."""

    PEAK = 0
    BEST = 1  # The first token with that logit.
    TOTAL = 2  # Of the odds. It is NaN if a logit is not finite.
    LEAD = 3  # The sum of the odds times how far each logit is above the other model's.


@cache
def summarize_logits(width: int) -> TaskKernel:
    """A task is a row. `others` are another model's logits for the same tokens, or these again."""

    @task_kernel("summarize logits")
    def kernel(task: Task, out: Doubles, logits: Floats, others: Floats) -> None:
        logits, others = row_of(logits, task.index, width), row_of(others, task.index, width)
        peak, best = _highest(logits, width)
        total, lead = Variable(zeros(f64)), Variable(zeros(f64))
        for column in loop(0, width, LANES):
            logit, inside = logits.vector(column), lanes_below(width - column)
            odds = (exp(logit - peak) + logit * 0).to(f64)  # `exp` alone would hide a NaN.
            total += where(inside, odds, 0)
            lead += where(inside, odds * (logit - others.vector(column)).to(f64), 0)
        for place, value in zip(Summary, (peak, best, fold(total), fold(lead)), strict=True):
            out[task.index * len(Summary) + int(place)] = value.to(f64)

    return kernel


def _highest(row: Pointer, width: int) -> tuple[Value, Value]:
    peaks, places = Variable(constant(LOWEST, f32 * LANES)), Variable(zeros(i32))
    for column in loop(0, width, LANES):
        higher = lanes_below(width - column) & (row.vector(column) > peaks)
        places.set(where(higher, table(range(LANES), i32) + column.to(i32), places))
        peaks.set(where(higher, row.vector(column), peaks))
    peak = fold(peaks.get(), maximum)
    return peak, fold(where(peaks.equals(peak), places, width), minimum)


@cache
def find_non_finite(word: Type) -> TaskKernel:
    """Set `found` if any of `count` words, `stride` bytes apart, has all the bits of `exponent`."""

    @task_kernel("find non-finite")
    def kernel(task: Task, found: Longs, first: Bytes, count: Int, stride: Int, exponent: Int) -> None:
        start, full = task.index * SCAN_BLOCKS, Variable(0)
        for index in loop(start, minimum(start + SCAN_BLOCKS, count)):
            full += ((first + index * stride).view(word)[0].to(i64) & exponent).equals(exponent).to(i64)
        with when(full > 0):
            found[0] = 1

    return kernel
