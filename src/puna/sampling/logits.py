"""A row of logits, and its probabilities."""

from ctypes import c_float
from functools import lru_cache

import numpy as np

from puna.errors import InputError, ModelFileError
from puna.jit.isa import InstructionSet
from puna.kernels.sampling import drawing, filters, layout, selection
from puna.kernels.sampling.candidates import BANNED, LARGEST
from puna.sampling.workspace import Logits, Workspace, shared_runner

__all__ = ["Logits", "check_finite", "logprobs"]


def check_finite(logits: Logits) -> None:
    if not np.isfinite(logits.max()):
        raise ModelFileError("the model gave logits that are not finite: its weights are probably damaged")


def logprobs(
    logits: Logits, token: int, alternatives: int, isa: InstructionSet
) -> tuple[float, list[tuple[int, float]]]:
    """The model's own log-probability of a token, and the likeliest tokens with theirs, best first."""
    if not 0 <= token < len(logits):
        raise InputError(f"a token id must be an integer from 0 to {len(logits) - 1}, not {token}")

    def read(workspace: Workspace) -> tuple[float, list[tuple[int, float]]]:
        state = workspace.state
        if not state.total:
            check_finite(logits)

        def logprob(logit: float) -> float:
            logit = min(max(logit, -LARGEST), LARGEST) if logit > BANNED else logit  # As the steps hold it.
            return c_float(logit - state.highest - state.log_total).value

        best = workspace.candidates() if alternatives > 0 else []
        return logprob(logits.item(token)), [(other, logprob(logit)) for other, logit in best]

    return shared_runner(len(logits), isa).run(_program(min(alternatives, len(logits)), isa), logits, 0, read)


@lru_cache
def _program(alternatives: int, isa: InstructionSet) -> bytes:
    steps = [layout.copy(0), drawing.weigh(), drawing.take_log_total()]
    if alternatives > selection.FEW:
        steps += [filters.top_k(alternatives), selection.cut(), layout.sort()]
    elif alternatives > 0:
        steps.append(selection.keep_few(alternatives))
    return b"".join(step.encode(isa) for step in steps)
