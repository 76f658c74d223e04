"""AdamW with decoupled weight decay, and clipping by the norm of all gradients together."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.errors import InputError
from puna.jit.isa import InstructionSet
from puna.kernels.training.adamw import MEAN_DECAY, SHARE, SQUARE_DECAY, Factors, sum_squares, update
from puna.options.training import StepOptions
from puna.train.parameters import Parameters


class AdamW:
    def __init__(self, parameters: Parameters, pool: Pool, isa: InstructionSet) -> None:
        self._parameters, self._pool, self._steps = parameters, pool, np.zeros(1, np.int32)
        shares = parameters.weights.size // SHARE
        self._sums, self._factors = np.zeros(shares), np.zeros(len(Factors._fields), np.float32)
        arrays = (
            parameters.weights,
            parameters.gradients,
            parameters.means,
            parameters.squares,
            self._factors,
        )
        measured = [self._sums.ctypes.data, parameters.gradients.ctypes.data]
        updated = [*(each.ctypes.data for each in arrays), parameters.decaying_shares]
        self._measure = Program([[BoundCall(sum_squares, measured, shares)]], isa)
        self._update = Program([[BoundCall(update, updated, shares)]], isa)

    def step(self, options: StepOptions) -> float:
        self._pool.run(self._measure)
        norm = math.sqrt(math.fsum(self._sums))
        if not math.isfinite(norm):
            raise InputError("the gradient is not finite: the learning rate is too high, or a weight is NaN")
        self._steps += 1
        steps, rate = int(self._steps[0]), options.learning_rate
        self._factors[:] = Factors(
            gradient=min(1, options.clip / (norm + 1e-6)) if options.clip else 1,
            kept=1 - rate * options.weight_decay,
            rate=rate / (1 - MEAN_DECAY**steps),
            root=1 / math.sqrt(1 - SQUARE_DECAY**steps),
        )
        self._pool.run(self._update)
        return norm

    def state(self) -> dict[str, NDArray[Any]]:
        own = self._parameters
        kinds = {"": own.weights, ".mean": own.means, ".square": own.squares}
        return {"steps": self._steps} | {
            name + kind: values for kind, flat in kinds.items() for name, values in own.named(flat).items()
        }
