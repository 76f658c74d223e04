"""Cross-entropy, and its gradient. Each task is one row of logits."""

from functools import cache

from puna.jit.arithmetic import exp_in_range, fold, lanes_below, maximum
from puna.jit.control import vectors
from puna.jit.pointers import Doubles, Floats, Ints
from puna.jit.types import LANES, f32, f64
from puna.jit.values import Value, Variable, as_index, where, zeros
from puna.kernels.sampling.logarithm import log
from puna.kernels.tasks import Task, TaskKernel, row_of, task_kernel

NEGLIGIBLE = -40.0


def odds(below_top: Value) -> Value:
    """`exp` for a softmax. What is too small to matter is 0, since it would lead to slow denormal floats."""
    return where(below_top < NEGLIGIBLE, 0, exp_in_range(maximum(below_top, NEGLIGIBLE)))


@cache
def cross_entropy(width: int) -> TaskKernel:
    @task_kernel("cross-entropy")
    def kernel(
        task: Task, out: Floats, losses: Doubles, tensor: Floats, targets: Ints, weights: Floats
    ) -> None:
        logits, gradient = row_of(tensor, task.index, width), row_of(out, task.index, width)
        target, weight = as_index(targets[task.index]), weights[task.index]
        tops, totals = Variable(logits[0].splat()), Variable(zeros(f64))
        for column, count in vectors(width):
            tops.set(maximum(where(lanes_below(count), logits.vector(column), tops), tops))
        top = fold(tops, maximum)
        for column, count in vectors(width):
            x = logits.vector(column)
            gradient[column] = each = odds(x - top) + (x - x)  # The last term keeps a NaN.
            totals += (each if count == LANES else where(lanes_below(count), each, 0)).to(f64)
        total = fold(totals)
        factor = weight / total.to(f32)
        for column, _ in vectors(width):
            gradient[column] = gradient.vector(column) * factor
        gradient[target] -= weight
        surprise = log(total) + (total - total) + (top - logits[target]).to(f64)
        losses[task.index] = surprise * weight.to(f64)

    return kernel
