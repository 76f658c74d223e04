"""The gradients of operations on single rows, and of what looks rows up."""

import math
from functools import cache
from typing import TypeAlias, assert_never

from puna.graph import ops
from puna.jit.arithmetic import erfc, exp, fma, fold, sqrt, tanh
from puna.jit.control import loop, vectors, when
from puna.jit.pointers import Floats, Ints, Longs
from puna.jit.types import LANES
from puna.jit.values import Value, Variable, as_index, where, zeros
from puna.kernels.tasks import Task, TaskKernel, row_of, task_kernel

Curve: TypeAlias = ops.Silu | ops.Gelu | ops.Tanh | ops.Clamp | ops.Square


def _slope(op: Curve, x: Value) -> Value:
    match op:
        case ops.Silu():
            gate = 1 / (1 + exp(-x))
            return gate * fma(x, 1 - gate, 1)
        case ops.Gelu(approximate=True):
            factor = 2 * math.sqrt(2 / math.pi)
            gate = 1 / (1 + exp(x * fma(x * x, 0.044715, 1) * -factor))
            return gate * fma(x * (1 - gate), fma(x * x, 3 * 0.044715, 1) * factor, 1)
        case ops.Gelu():
            tail = erfc(abs(x) * 0.5**0.5) * 0.5
            return where(x < 0, tail, 1 - tail) + x * exp(x * x * -0.5) * math.sqrt(0.5 / math.pi)
        case ops.Tanh():
            y = tanh(x)
            return 1 - y * y
        case ops.Clamp(least, most):
            return where((x > least) & (x < most), 1, zeros())
        case ops.Square():
            return x + x
        case _:
            assert_never(op)


@cache
def curve_gradient(op: Curve, width: int) -> TaskKernel:
    @task_kernel("slope")
    def kernel(task: Task, out: Floats, gradient: Floats, tensor: Floats) -> None:
        result, pull, x = (row_of(each, task.index, width) for each in (out, gradient, tensor))
        for column in loop(0, width, LANES):
            result[column] = pull.vector(column) * _slope(op, x.vector(column))

    return kernel


@cache
def norm_gradient(op: ops.RmsNorm, width: int) -> TaskKernel:
    size = op.size or width

    @task_kernel("norm gradient")
    def kernel(task: Task, out: Floats, gradient: Floats, tensor: Floats) -> None:
        for head in loop(0, width, size):
            result, pull, x = (row_of(each, task.index, width) + head for each in (out, gradient, tensor))
            squares, products = Variable(zeros()), Variable(zeros())
            for column, count in vectors(size):
                squares.set(fma(x.vector(column, count), x.vector(column, count), squares))
                products.set(fma(x.vector(column, count), pull.vector(column, count), products))
            variance = fold(squares) / size + op.epsilon
            factor, along = 1 / sqrt(variance), fold(products) / size / variance
            for column, count in vectors(size):
                result.store(column, (pull.vector(column) - x.vector(column) * along) * factor, count)

    return kernel


@cache
def scatter_rows(width: int) -> TaskKernel:
    """Each token gets the row at its place among the selected ones, or zeros if that is negative."""

    @task_kernel("scatter")
    def kernel(task: Task, out: Floats, gradient: Floats, places: Ints) -> None:
        result, place = row_of(out, task.index, width), as_index(places[task.index])
        for column in loop(0, width, LANES):
            result[column] = zeros()
            with when(place >= 0):
                result[column] = row_of(gradient, place, width).vector(column)

    return kernel


@cache
def add_to_table(size: int, repeat: int) -> TaskKernel:
    """Add each row, or each of its `repeat` parts, to the table's row that its id names.

    A task is one vector of columns, so the rows add up in order.
    """

    @task_kernel("table gradient")
    def kernel(task: Task, table: Floats, gradient: Floats, ids: Ints, rows: Longs) -> None:
        column = task.index * LANES
        for count in sorted({LANES, size % LANES} - {0}):
            with when((size - column >= LANES) if count == LANES else (size - column < LANES)):
                for row in loop(rows[0]):
                    sums = table + (as_index(ids[row]) * size + column)
                    for part in loop(column, size * repeat, size):
                        addend = row_of(gradient, row, size * repeat).vector(part, count)
                        sums.store(0, sums.vector(0, count) + addend, count)

    return kernel
