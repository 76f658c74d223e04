"""What a measurement finds. Each error is the standard error of its figure."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Comparison:
    base_perplexity: float
    kl_divergence: float  # The mean over tokens, in nats.
    kl_divergence_error: float
    kl_divergence_99: float  # One token in a hundred diverges more.
    top_agreement: float  # The share of tokens for which both models find the same one likeliest.

    @classmethod
    def of(
        cls, base_losses: NDArray[np.float64], divergences: NDArray[np.float64], agrees: NDArray[np.float64]
    ) -> "Comparison":
        return cls(
            base_perplexity=float(np.exp(base_losses.mean())),
            kl_divergence=float(divergences.mean()),
            kl_divergence_error=_standard_error(divergences),
            kl_divergence_99=float(np.quantile(divergences, 0.99)),
            top_agreement=float(agrees.mean()),
        )


@dataclass(frozen=True)
class Quality:
    path: Path
    size: int  # The bytes of all its tensors.
    tokens: int  # How many were scored.
    perplexity: float
    perplexity_error: float
    comparison: Comparison | None  # With the base model, if there is one.

    @classmethod
    def of(
        cls, path: Path, size: int, losses: NDArray[np.float64], comparison: Comparison | None
    ) -> "Quality":
        perplexity = float(np.exp(losses.mean()))
        return cls(path, size, len(losses), perplexity, perplexity * _standard_error(losses), comparison)


def _standard_error(values: NDArray[np.float64]) -> float:
    return float(values.std() / np.sqrt(max(len(values) - 1, 1)))
