"""Fused arithmetic: a tree of the graph's operations that a kernel computes a vector at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, assert_never

from puna.graph import ops
from puna.jit.arithmetic import erfc, exp, fma, fold, lanes_below, log_one_plus, sqrt, tanh
from puna.jit.control import loop, vectors
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Index, Value, Variable, as_index, where, zeros
from puna.kernels.tasks import row_of, row_stride

# A row, as the function that gives its vector at a column.
Row = Callable[[Index], Value]


@dataclass(frozen=True)
class Operand:
    """Memory that a formula reads: the kernel's operand number `index`, or its product of that number."""

    kind: Literal["tensor", "constant", "product"]
    index: int


@dataclass(frozen=True)
class Pick:
    """`ops.ByExpert` without its table, so that layers share a kernel. It takes that and the routing."""

    used: int
    is_scalar: bool


@dataclass(frozen=True)
class PerToken:
    """A token's number fills its rows, of which it has `repeat`. It takes the list of those numbers."""

    repeat: int


@dataclass(frozen=True)
class Apply:
    """Those that read other rows than their own, from `Mix` on, take only operands as arguments."""

    op: ops.Elementwise | ops.RowWise | ops.Mix | ops.Select | Pick | PerToken
    arguments: tuple["Formula", ...]


Formula = Operand | Apply


def scratch_floats(formula: Formula, width: int) -> int:
    """A norm over each head keeps its whole result."""
    if isinstance(formula, Operand):
        return 0
    own = row_stride(width) if isinstance(formula.op, ops.RowWise) and formula.op.size else 0
    return own + sum(scratch_floats(each, width) for each in formula.arguments)


@dataclass
class RowScope:
    """What a formula needs to compute one row."""

    operands: Pointer
    row: Value
    width: int
    scratch: Pointer
    products: Sequence[Row] = ()

    def evaluate(self, formula: Formula) -> Row:
        if isinstance(formula, Operand):
            if formula.kind == "product":
                return self.products[formula.index]
            return row_of(
                self._memory(formula), self.row if formula.kind == "tensor" else 0, self.width
            ).vector
        match formula.op:
            case ops.Mix(used):
                return self._mix(used, *map(self._memory, formula.arguments))
            case ops.Select():
                tensor, selected = map(self._memory, formula.arguments)
                return row_of(tensor, as_index(selected.view(i32)[self.row]), self.width).vector
            case Pick(used, is_scalar):
                table, routing = map(self._memory, formula.arguments)
                expert = as_index(row_of(routing, self.row // used, 2 * used)[self.row % used])
                return (
                    (lambda _: table[expert].splat()) if is_scalar else (table + expert * self.width).vector
                )
            case PerToken(repeat):
                number = self._memory(formula.arguments[0])[self.row // repeat].splat()
                return lambda _: number
            case ops.Center() | ops.RmsNorm() as norm:
                row = self.evaluate(formula.arguments[0])
                return self._by_heads(norm, row, norm.size) if norm.size else _normed(norm, row, self.width)
            case op:
                rows = [self.evaluate(each) for each in formula.arguments]
                return lambda column: _elementwise(op, *(row(column) for row in rows))

    def _memory(self, operand: Formula) -> Pointer:
        assert isinstance(operand, Operand)
        return Pointer.at(self.operands[operand.index], f32)

    def _by_heads(self, norm: ops.RowWise, row: Row, size: int) -> Row:
        result, self.scratch = self.scratch, self.scratch + row_stride(self.width)
        for column in loop(0, self.width, LANES):
            result[column] = row(column)
        for start in loop(0, self.width, size):
            normed = _normed(norm, (result + start).vector, size)
            for place, count in vectors(size):
                (result + start).store(place, normed(place), count)
        return result.vector

    def _mix(self, used: int, results: Pointer, routing: Pointer) -> Row:
        weights = row_of(routing, self.row, 2 * used) + used
        experts = [
            (row_of(results, self.row * used + rank, self.width), weights[rank]) for rank in range(used)
        ]

        def mixed(column: Index) -> Value:
            total = zeros()
            for result, weight in experts:
                total = fma(result.vector(column), weight, total)
            return total

        return mixed


def _normed(norm: ops.RowWise, row: Row, width: int) -> Row:
    total = Variable(zeros())
    for column, count in vectors(width):
        x = row(column) if count == LANES else where(lanes_below(count), row(column), 0)
        total.set(x + total if isinstance(norm, ops.Center) else fma(x, x, total))
    mean = fold(total) / width
    if isinstance(norm, ops.Center):
        return lambda column: row(column) - mean
    factor = 1 / sqrt(mean + norm.epsilon)
    return lambda column: row(column) * factor


def _elementwise(op: ops.Elementwise, x: Value, *others: Value) -> Value:
    match op:
        case ops.Add():
            return x + others[0]
        case ops.Multiply():
            return x * others[0]
        case ops.Scale(factor):
            return x * factor
        case ops.Silu():
            return x / (1 + exp(-x))
        case ops.Gelu(approximate=True):
            return x / (1 + exp(x * fma(x * x, 0.044715, 1) * (-2 * math.sqrt(2 / math.pi))))
        case ops.Gelu():
            tail = erfc(abs(x) * 0.5**0.5) * 0.5
            return x * where(x < 0, tail, 1 - tail)
        case ops.Tanh():
            return tanh(x) + (x - x)  # The last term keeps a NaN, which `exp` drops.
        case ops.Sigmoid():
            return 1 / (1 + exp(-x)) + (x - x)
        case ops.Exp():
            return exp(x) + (x - x)
        case ops.Softplus():
            return where(x < 0, 0, x) + log_one_plus(exp(-abs(x)))
        case ops.Clamp(least, most):
            return where(x < least, least, where(x > most, most, x))
        case ops.Square():
            return x * x
        case _:
            assert_never(op)
