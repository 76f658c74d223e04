"""Running users' own logits processors."""

from collections.abc import Sequence
from reprlib import repr as brief

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError
from puna.kernels.sampling.candidates import LARGEST
from puna.options.sampling import LogitsProcessor
from puna.sampling.logits import Logits, check_finite

Mask = NDArray[np.int32]  # A bit for each token, set if it is allowed.


def process(
    processors: Sequence[LogitsProcessor], logits: Logits, tokens: Sequence[int], allowed: Mask | None
) -> Logits:
    """Each processor gets its own copies, so none can harm the sequence or the model's logits."""
    check_finite(logits)
    logits = logits.copy()
    if allowed is not None:
        logits[np.unpackbits(allowed.view(np.uint8), count=len(logits), bitorder="little") == 0] = -np.inf
    for number, processor in enumerate(processors):
        returned = processor(list(tokens), logits)
        logits = _checked(
            logits if returned is None else returned, logits.size, f"logits_processors[{number}]"
        )
    return logits


def _checked(returned: object, size: int, name: str) -> Logits:
    try:
        values = np.asarray(returned)
    except (ValueError, TypeError):
        values = np.empty(0)
    if values.dtype.kind not in "fiu" or values.shape != (size,):
        found = f"{values.dtype} in the shape {values.shape}" if values.size > 1 else brief(returned)
        raise InputError(f"{name} must return {size} numbers or None, not {found}")
    with np.errstate(over="ignore"):
        logits: Logits = np.minimum(values.astype(np.float32, copy=False), LARGEST)  # +inf forces a token.
    if np.isnan(logits.max()):
        raise InputError(f"{name} made the logit of token {np.isnan(logits).argmax()} NaN")
    return logits
