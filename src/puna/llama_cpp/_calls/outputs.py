"""Pointers to the last batch's results. Each keeps its numbers alive, and is null where there are none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.llama_cpp._calls.calling import call
from puna.llama_cpp._calls.handles import ContextHandle
from puna.llama_cpp._calls.structures import c_float_p


@call
def llama_get_logits(ctx: ContextHandle) -> Any:
    return _pointer(ctx.outputs.logits)


@call
def llama_get_logits_ith(ctx: ContextHandle, i: int) -> Any:
    return _pointer(ctx.outputs.row(ctx.outputs.logits, i))


@call
def llama_get_embeddings(ctx: ContextHandle) -> Any:
    rows = ctx.outputs.embeddings
    return _pointer(ctx.outputs.row(rows, -1) if ctx.embeds_last else rows)


@call
def llama_get_embeddings_ith(ctx: ContextHandle, i: int) -> Any:
    return _pointer(ctx.outputs.row(ctx.outputs.embeddings, i))


@call
def llama_get_embeddings_seq(ctx: ContextHandle, seq_id: int) -> Any:
    return _pointer(ctx.outputs.pooled.get(seq_id))


def _pointer(numbers: NDArray[np.float32] | None) -> Any:
    return c_float_p() if numbers is None else np.ascontiguousarray(numbers).ctypes.data_as(c_float_p)
