"""From a step's logits to a few numbers for each token."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.backends.cpu.settings import Settings
from puna.errors import ModelFileError
from puna.kernels.measuring import Summary, summarize_logits


class Predictions(NamedTuple):
    losses: NDArray[np.float64]  # The negative log-probability of each token that did follow.
    best: NDArray[np.float64]
    log_totals: NDArray[np.float64]  # What a row's logits are above their log-probabilities.
    leads: NDArray[np.float64]  # By how much a logit is expected to be above the other model's.

    def divergence_of(self, other: "Predictions") -> NDArray[np.float64]:
        """Kullback and Leibler's, with these as the truth. Rounding alone could make it negative."""
        return np.maximum(self.leads - self.log_totals + other.log_totals, 0)


class Scorer:
    def __init__(self, settings: Settings) -> None:
        self._isa, self._pool = settings.isa, Pool(settings.threads, 0, settings.isa)

    def score(
        self, model: Path, logits: NDArray[np.float32], others: NDArray[np.float32], following: list[int]
    ) -> Predictions:
        """Both sets of logits must be as a plan lays them out."""
        assert logits.shape == others.shape and logits.strides == others.strides
        count, width = logits.shape
        out = np.empty((count, len(Summary)))
        call = BoundCall(summarize_logits(width), [each.ctypes.data for each in (out, logits, others)], count)
        self._pool.run(Program([[call]], self._isa))
        peaks, best, totals, leads = out.T
        if not np.isfinite(totals).all():
            raise ModelFileError(f"{model}: its logits are not finite, so its weights are probably damaged")
        log_totals = peaks + np.log(totals)
        return Predictions(log_totals - logits[range(count), following], best, log_totals, leads / totals)

    def close(self) -> None:
        self._pool.close()
