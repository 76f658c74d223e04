"""Losses. Each marks a tensor on a tape with its gradient, so several on one tape add up."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.graph.tensor import Tensor
from puna.kernels.training.loss import cross_entropy
from puna.train.tape import Tape


class CrossEntropy:
    """The weighted sum, over rows of logits, of the surprise at each row's target."""

    def __init__(self, tape: Tape, logits: Tensor) -> None:
        value = tape.values[logits]
        self._rows, most = value.rows.now, value.rows.most
        self._losses, self._targets, self._weights = (
            np.zeros(most),
            np.zeros(most, np.int32),
            np.zeros(most, np.float32),
        )
        arguments = (self._losses, value, self._targets, self._weights)
        tape.add_gradient(
            logits, tape.by_rows(cross_entropy(logits.width), value.rows, logits.width, *arguments)
        )

    def expect(self, targets: NDArray[Any], weights: NDArray[np.float32]) -> None:
        self._targets[: targets.size], self._weights[: weights.size] = targets, weights

    def total(self) -> float:
        """As of the last forward pass."""
        losses = self._losses[: self._rows[0]]
        return math.fsum(losses) if np.isfinite(losses).all() else math.nan
