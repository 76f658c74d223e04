"""Top-k, top-p, min-p and then temperature, in llama.cpp's order."""

import hashlib
import secrets

import numpy as np

from puna.options import GenerationOptions
from puna.sampling.logits import LogitMath, Logits


def uniform(seed: int, choice: int, output: int, purpose: str) -> float:
    """A draw from [0, 1). It has no state, so nothing that runs beside or before it can change it."""
    digest = hashlib.blake2b(f"{seed} {choice} {output} {purpose}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest, "little") >> 11) / 2**53


class Sampler:
    def __init__(self, options: GenerationOptions, math: LogitMath, choice: int = 0) -> None:
        self.seed = secrets.randbits(32) if options.seed is None else options.seed
        self._options, self._math, self._choice = options, math, choice

    def sample(self, logits: Logits, output: int) -> int:
        """Draw token number `output` of the reply."""
        options = self._options
        if options.temperature == 0:
            return int(self._math.highest(logits, 1)[0])
        ids = self._math.highest(logits, options.top_k or len(logits))
        ranked = logits[ids]
        kept = self._survivors(self._math.weights(ranked, ranked[0]))
        totals = self._math.weights(ranked[:kept], ranked[0], options.temperature).cumsum(dtype=np.float64)
        draw = uniform(self.seed, self._choice, output, "token") * totals[-1]
        return int(ids[min(totals.searchsorted(draw, side="right"), kept - 1)])

    def _survivors(self, weights: Logits) -> int:
        """How many of the ranked candidates pass top-p and min-p."""
        totals = weights.cumsum(dtype=np.float64)
        by_top_p = (
            len(weights)
            if self._options.top_p == 1
            else totals.searchsorted(self._options.top_p * totals[-1]) + 1
        )
        return int(min(by_top_p, np.count_nonzero(weights >= self._options.min_p)))
