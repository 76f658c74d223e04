"""What a measurement finds. Each error is the standard error of its figure."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Figures = NDArray[np.float64]  # One for each token.


@dataclass(frozen=True)
class Comparison:
    base_perplexity: float
    kl_divergence: float  # The mean over tokens, in nats.
    kl_divergence_error: float
    kl_divergence_99: float  # One token in a hundred diverges more.
    top_agreement: float  # The share of tokens for which both models find the same one likeliest.


@dataclass(frozen=True)
class Quality:
    model: str  # As it was named.
    path: Path
    size: int  # The bytes of all its tensors.
    tokens: int  # How many were scored.
    perplexity: float
    perplexity_error: float
    comparison: Comparison | None  # With the base model, if there is one.


def quality_of(model: str, path: Path, size: int, losses: Figures, *compared: Figures) -> Quality:
    perplexity = float(np.exp(losses.mean()))
    error, comparison = perplexity * _standard_error(losses), _comparison_of(*compared) if compared else None
    return Quality(model, path, size, len(losses), perplexity, error, comparison)


def _comparison_of(base_losses: Figures, divergences: Figures, agrees: Figures) -> Comparison:
    return Comparison(
        base_perplexity=float(np.exp(base_losses.mean())),
        kl_divergence=float(divergences.mean()),
        kl_divergence_error=_standard_error(divergences),
        kl_divergence_99=float(np.quantile(divergences, 0.99)),
        top_agreement=float(agrees.mean()),
    )


def _standard_error(values: Figures) -> float:
    return float(values.std() / np.sqrt(max(len(values) - 1, 1)))
