"""Fused arithmetic: a tree of the graph's operations that a kernel computes a vector at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, assert_never

from puna.graph import ops
from puna.jit.arithmetic import erfc, exp, fma, fold, lanes_below, sqrt
from puna.jit.control import vectors
from puna.jit.pointers import Pointer
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Index, Value, Variable, as_index, where, zeros
from puna.kernels.tasks import row_of

# A row, as the function that gives its vector at a column.
Row = Callable[[Index], Value]


@dataclass(frozen=True)
class Operand:
    """Memory that a formula reads: the kernel's operand number `index`, or its product of that number."""

    kind: Literal["tensor", "constant", "product"]
    index: int


@dataclass(frozen=True)
class Apply:
    """The arguments of `Mix` and `Select` are operands, since they read other rows than their own."""

    op: ops.Elementwise | ops.RowWise | ops.Mix | ops.Select
    arguments: tuple["Formula", ...]


Formula = Operand | Apply


@dataclass(frozen=True)
class RowScope:
    """What a formula needs to compute one row."""

    operands: Pointer
    row: Value
    width: int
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
            case ops.Center():
                return self._center(self.evaluate(formula.arguments[0]))
            case ops.RmsNorm(epsilon):
                return self._rms_norm(epsilon, self.evaluate(formula.arguments[0]))
            case op:
                rows = [self.evaluate(each) for each in formula.arguments]
                return lambda column: _elementwise(op, *(row(column) for row in rows))

    def _memory(self, operand: Formula) -> Pointer:
        assert isinstance(operand, Operand)
        return Pointer.at(self.operands[operand.index], f32)

    def _center(self, row: Row) -> Row:
        mean = self._mean(row, lambda x, total: x + total)
        return lambda column: row(column) - mean

    def _rms_norm(self, epsilon: float, row: Row) -> Row:
        factor = 1 / sqrt(self._mean(row, lambda x, total: fma(x, x, total)) + epsilon)
        return lambda column: row(column) * factor

    def _mean(self, row: Row, add: Callable[[Value, Value], Value]) -> Value:
        total = Variable(zeros())
        for column, count in vectors(self.width):
            total.set(
                add(row(column) if count == LANES else where(lanes_below(count), row(column), 0), total)
            )
        return fold(total) / self.width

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
        case ops.Gelu():
            tail = erfc(abs(x) * 0.5**0.5) * 0.5
            return x * where(x < 0, tail, 1 - tail)
        case ops.Tanh():
            return 1 - 2 / (1 + exp(x + x)) + (x - x)  # The last term keeps a NaN, which `exp` drops.
        case _:
            assert_never(op)
