"""Top-k, top-p, min-p and then temperature, in llama.cpp's order."""

import hashlib
import secrets
from ctypes import Array, addressof, c_double, c_float, c_int32

import numpy as np
from numpy.typing import NDArray

from puna.errors import ModelFileError
from puna.jit.compiler import native
from puna.jit.isa import InstructionSet
from puna.jit.types import LANES
from puna.kernels.logits import FEW, NOT_FINITE, Setting, draw
from puna.options import GenerationOptions
from puna.sampling.logits import DAMAGED, Logits


def stream_key(seed: int, choice: int, purpose: str) -> int:
    """Names a stream of random numbers, which has one for each token of a reply."""
    digest = hashlib.blake2b(f"{seed} {choice} {purpose}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


class Sampler:
    """A step empties the CPU's caches, after which each call to NumPy costs more than the whole kernel."""

    def __init__(
        self, options: GenerationOptions, vocabulary: int, isa: InstructionSet, choice: int = 0
    ) -> None:
        self.seed = secrets.randbits(32) if options.seed is None else options.seed
        self._draw, self._key = native(draw, isa), stream_key(self.seed, choice, "token")
        self._vocabulary = vocabulary
        self._top_k = min(options.top_k or vocabulary, vocabulary) if options.temperature else 1
        self._settings = (c_double * len(Setting))(
            options.top_p, options.min_p, max(options.temperature, 1e-30)
        )
        # A long list is made for each draw, or thousands of waiting requests would fill the memory.
        self._few = self._candidates() if self._top_k <= FEW else None

    def sample(self, logits: Logits, output: int) -> int:
        """Draw token number `output` of the reply, from a contiguous row of the vocabulary's length."""
        ids, weights = self._few or self._candidates()
        if self._few is None:
            np.asarray(ids)[:] = _ranked(logits)[: self._top_k]
        row, settings = addressof(c_float.from_buffer(logits.data)), addressof(self._settings)
        self._draw(
            row,
            output,
            self._key,
            self._vocabulary,
            addressof(ids),
            self._top_k,
            addressof(weights),
            settings,
        )
        token: int = ids[0]
        if token == NOT_FINITE:
            raise ModelFileError(DAMAGED)
        return token

    def _candidates(self) -> "tuple[Array[c_int32], Array[c_float]]":
        return (c_int32 * self._top_k)(), (c_float * (self._top_k + LANES))()


def _ranked(logits: Logits) -> NDArray[np.int64]:
    """All ids, best first. The keys are unique, so NumPy's fastest sort has only one answer."""
    bits = logits.view(np.int32).astype(np.int64)
    keys = np.where(bits < 0, bits & 0x7FFFFFFF, -bits) << 32 | np.arange(len(logits))
    return np.sort(keys) & 0xFFFFFFFF
