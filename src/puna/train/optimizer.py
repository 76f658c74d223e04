"""AdamW with decoupled weight decay, and clipping by the norm of all gradients together."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.errors import InputError, StateError
from puna.jit.isa import InstructionSet
from puna.kernels.training.adamw import MEAN_DECAY, SHARE, SQUARE_DECAY, Factors, sum_squares, update
from puna.train.parameters import Array, Parameters


class AdamW:
    def __init__(self, parameters: Parameters, pool: Pool, isa: InstructionSet) -> None:
        self._parameters, self._pool, self._steps = parameters, pool, 0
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

    def step(self, learning_rate: float, weight_decay: float, clip: float | None) -> float:
        if not all(0 <= each < math.inf for each in (learning_rate, weight_decay)) or not (clip or 0) >= 0:
            raise InputError("the learning rate, the weight decay and the clip must be numbers from 0 up")
        self._pool.run(self._measure)
        norm = math.sqrt(math.fsum(self._sums))
        if not math.isfinite(norm):
            raise InputError("the gradient is not finite: the learning rate is too high, or a weight is NaN")
        self._steps += 1
        self._factors[:] = Factors(
            gradient=min(1, clip / (norm + 1e-6)) if clip else 1,
            kept=1 - learning_rate * weight_decay,
            rate=learning_rate / (1 - MEAN_DECAY**self._steps),
            root=1 / math.sqrt(1 - SQUARE_DECAY**self._steps),
        )
        self._pool.run(self._update)
        return norm

    def state(self) -> dict[str, NDArray[Any]]:
        return {"steps": np.array([self._steps], np.int32)} | {
            name: values.copy() for name, values in self._arrays().items()
        }

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        arrays = self._arrays()
        shapes = {"steps": (1,)} | {name: values.shape for name, values in arrays.items()}
        for name in sorted({*shapes, *state}):
            if name not in state or np.shape(state[name]) != shapes.get(name):
                raise StateError(f"the saved training is of other weights than these: it differs in {name}")
        self._steps = int(state["steps"][0])
        for name, values in arrays.items():
            values[:] = state[name]
        self._parameters.gradients[:] = 0

    def _arrays(self) -> dict[str, Array]:
        own = self._parameters
        kinds = {"": own.weights, ".mean": own.means, ".square": own.squares}
        return {
            name + kind: values for kind, flat in kinds.items() for name, values in own.named(flat).items()
        }
