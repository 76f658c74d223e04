"""A summary of each weight's entry in an importance matrix."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from puna.formats.importance import ImportanceMatrix, Sums


@dataclass(frozen=True)
class Statistics:
    """Of the mean squared activations, leaving out experts that no token chose."""

    name: str
    columns: int
    sum: float
    min: float
    max: float
    mean: float
    deviation: float
    entropy: float  # As a share of the most that so many columns can have. Low if a few dominate.
    cosine: float | None  # The similarity to the same weight of the layer before.
    unused_experts: int


def statistics(matrix: ImportanceMatrix) -> list[Statistics]:
    """By kind of weight, and then by layer."""
    found, before = [], dict[str, Sums]()
    for name in sorted(matrix.sums, key=_kind_and_layer):
        sums, kind = matrix.sums[name], _kind_and_layer(name)[0]
        used = sums.counts[:, 0] > 0
        values = _means(sums)[used].ravel() if used.any() else np.zeros(1)
        shares = values[values > 0] / values.sum()
        found.append(
            Statistics(
                name,
                columns=sums.squares.size,
                sum=float(values.sum()),
                min=float(values.min()),
                max=float(values.max()),
                mean=float(values.mean()),
                deviation=float(values.std()),
                entropy=float(shares @ np.log2(1 / shares) / max(np.log2(values.size), 1)),
                cosine=_cosine(_means(sums), _means(before[kind])) if kind in before else None,
                unused_experts=int((~used).sum()),
            )
        )
        before[kind] = sums
    return found


def _kind_and_layer(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"blk\.(\d{1,9})\.(.*)", name)
    return (match[2], int(match[1])) if match else (name, 0)


def _means(sums: Sums) -> NDArray[np.float64]:
    return sums.squares / np.maximum(sums.counts, 1)


def _cosine(a: NDArray[np.float64], b: NDArray[np.float64]) -> float | None:
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(np.vdot(a, b) / lengths) if a.size == b.size and lengths else None
