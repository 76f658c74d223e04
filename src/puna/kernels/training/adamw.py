"""AdamW over one flat array of weights. Each task is a fixed share of it."""

from typing import NamedTuple

from puna.jit.arithmetic import fma, fold, sqrt
from puna.jit.control import loop
from puna.jit.pointers import Doubles, Floats, Int
from puna.jit.types import LANES, f64
from puna.jit.values import Variable, where, zeros
from puna.kernels.tasks import Task, task_kernel

SHARE = 1024
MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8


class Factors(NamedTuple):
    """What changes from step to step, in the order in which `update` reads it."""

    gradient: float  # Below 1 where the gradient is clipped.
    kept: float  # Of a weight that decays.
    rate: float  # These two undo the bias that the moments have from starting at zero.
    root: float


@task_kernel("squares")
def sum_squares(task: Task, out: Doubles, gradients: Floats) -> None:
    total = Variable(zeros(f64))
    for place in loop(task.index * SHARE, (task.index + 1) * SHARE, LANES):
        gradient = gradients.vector(place).to(f64)
        total += gradient * gradient
    out[task.index] = fold(total)


@task_kernel("AdamW")
def update(
    task: Task,
    weights: Floats,
    gradients: Floats,
    means: Floats,
    squares: Floats,
    factors: Floats,
    decaying: Int,
) -> None:
    """Only the first `decaying` shares decay. The gradients are left at zero."""
    clipped, kept, rate, root = (factors[n] for n in range(len(Factors._fields)))
    kept = where(task.index < decaying, kept, 1)
    for place in loop(task.index * SHARE, (task.index + 1) * SHARE, LANES):
        gradient = gradients.vector(place) * clipped
        means[place] = mean = fma(gradient, 1 - MEAN_DECAY, means.vector(place) * MEAN_DECAY)
        squares[place] = square = fma(
            gradient * gradient, 1 - SQUARE_DECAY, squares.vector(place) * SQUARE_DECAY
        )
        weights[place] = weights.vector(place) * kept - rate * mean / fma(sqrt(square), root, EPSILON)
        gradients[place] = zeros()
