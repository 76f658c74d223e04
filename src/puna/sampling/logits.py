"""A row of logits, and its probabilities."""

import math

import numpy as np
from numpy.typing import NDArray

from puna.errors import ModelFileError
from puna.jit.compiler import native
from puna.jit.isa import InstructionSet
from puna.kernels.logits import exponentiate

Logits = NDArray[np.float32]
DAMAGED = "the model gave logits that are not finite: its weights are probably damaged"


def logprob(logits: Logits, token: int, isa: InstructionSet) -> float:
    highest = logits.max()
    if not np.isfinite(highest):
        raise ModelFileError(DAMAGED)
    weights = logits - highest
    native(exponentiate, isa)(weights.ctypes.data, len(weights))
    total = weights.cumsum(dtype=np.float64)[-1]  # Unlike `sum`, it has only one order.
    return float(np.float32(float(logits[token]) - float(highest) - math.log(total)))
