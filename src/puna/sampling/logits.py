"""Arithmetic on a row of logits, with the same result on every CPU."""

import math

import numpy as np
from numpy.typing import NDArray

from puna.errors import ModelFileError
from puna.jit.compiler import native
from puna.jit.isa import InstructionSet
from puna.kernels import logits as kernels

Logits = NDArray[np.float32]
FEW = 512  # The kernel ranks by insertion, which suits only a short list.


class LogitMath:
    def __init__(self, isa: InstructionSet) -> None:
        self._highest = native(kernels.highest, isa)
        self._exponentiate = native(kernels.exponentiate, isa)

    def highest(self, logits: Logits, count: int) -> NDArray[np.int32]:
        """The ids of the `count` highest, best first, and among equals the lowest id first."""
        logits, count = np.ascontiguousarray(logits, np.float32), min(count, len(logits))
        kept = count if count <= FEW else 1
        best = np.empty(2 * kept, np.int32)
        self._highest(logits.ctypes.data, len(logits), best.ctypes.data, kept)
        if not math.isfinite(logits[best[0]]):  # The kernel ranks NaN highest.
            raise ModelFileError(
                "the model gave logits that are not finite: its weights are probably damaged"
            )
        return best[:count] if kept == count else np.argsort(-logits, kind="stable")[:count].astype(np.int32)

    def weights(self, logits: Logits, highest: float, temperature: float = 1) -> Logits:
        """Probabilities, up to a common factor that makes the highest 1."""
        with np.errstate(over="ignore"):
            weights = (logits - np.float32(highest)) / np.float32(max(temperature, 1e-30))
        self._exponentiate(weights.ctypes.data, len(weights))
        return weights

    def logprob(self, logits: Logits, token: int) -> float:
        highest = float(logits[self.highest(logits, 1)[0]])
        total = self.weights(logits, highest).cumsum(dtype=np.float64)[-1]
        return float(np.float32(float(logits[token]) - highest - math.log(total)))
