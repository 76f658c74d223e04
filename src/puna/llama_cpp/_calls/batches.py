"""Making a `llama_batch`, and reading what a script has put in one."""

import ctypes
from ctypes import POINTER, c_float, c_int8, c_int32
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError
from puna.llama_cpp._calls.calling import call
from puna.llama_cpp._calls.handles import ContextHandle
from puna.llama_cpp._calls.parameters import MOST_SEQUENCES
from puna.llama_cpp._calls.pointers import capacity, view
from puna.llama_cpp._calls.structures import llama_batch, llama_token, llama_token_p


@call
def llama_batch_init(n_tokens: int, embd: int, n_seq_max: int) -> llama_batch:
    """Room for tokens or, unless `embd` is 0, for vectors of that width."""
    if min(n_tokens, embd, n_seq_max) < 0 or n_tokens * max(embd, n_seq_max, 1) >= 2**31:
        raise InputError(
            f"a batch cannot have {n_tokens} tokens, a width of {embd} and {n_seq_max} sequences"
        )
    integers, width = c_int32 * n_tokens, max(n_seq_max, 1)
    # One block for all the ids, since ctypes would track each of many arrays.
    ids, table = (c_int32 * (n_tokens * width))(), (POINTER(c_int32) * n_tokens)()
    np.frombuffer(memoryview(table), np.uintp)[:] = ctypes.addressof(ids) + 4 * width * np.arange(n_tokens)
    vars(table)["ids"] = ids
    inputs = {"embd": (c_float * (n_tokens * embd))()} if embd else {"token": integers()}
    batch = llama_batch(
        **inputs, pos=integers(), n_seq_id=integers(), seq_id=table, logits=(c_int8 * n_tokens)()
    )
    batch._most_sequences = width
    return batch


@call
def llama_batch_get_one(tokens: Any, n_tokens: int, pos_0: int = -1, seq_id: int = 0) -> llama_batch:
    """It points to `tokens`. They follow the sequence's last, unless `pos_0` is given, as in 0.2.28."""
    view(tokens, llama_token, n_tokens, "tokens")
    pointer = ctypes.cast(tokens, llama_token_p)
    batch = llama_batch(n_tokens, pointer, all_pos_0=max(pos_0, 0), all_pos_1=pos_0 >= 0, all_seq_id=seq_id)
    batch._obj = tokens  # ctypes would not keep what `byref` refers to alive.
    return batch


@call
def llama_batch_free(batch: llama_batch) -> None:
    """Its memory lasts as long as anything points to it."""
    batch.n_tokens = 0


class Entries(NamedTuple):
    inputs: NDArray[Any]  # Tokens, or a matrix of vectors.
    positions: NDArray[Any] | None  # None to follow on.
    sequences: dict[int, list[int]]  # The indices of each one's entries.
    wanted: list[int]  # The indices of those that report results.


def entries_of(batch: llama_batch, ctx: ContextHandle) -> Entries:
    if (count := batch.n_tokens) < 1:
        raise InputError(f"the batch has {count} tokens")
    if batch.token:
        inputs = view(batch.token, llama_token, count, "batch.token")
    else:
        width = ctx.source.setting("embedding_length")
        inputs = view(batch.embd, c_float, count * width, "batch.embd").reshape(count, width)
    positions = batch.all_pos_0 + batch.all_pos_1 * np.arange(count) if batch.all_pos_1 else None
    if batch.pos:
        positions = view(batch.pos, c_int32, count, "batch.pos")
    embeds_all = ctx.embeddings and (batch.logits or not ctx.embeds_last)
    if embeds_all or not ctx.causal or (ctx.params.logits_all and not batch.logits):
        wanted = list(range(count))
    elif batch.logits:
        wanted = np.flatnonzero(view(batch.logits, c_int8, count, "batch.logits")).tolist()
    else:
        wanted = [count - 1]
    return Entries(inputs, positions, _sequences(batch, count), wanted)


def _sequences(batch: llama_batch, count: int) -> dict[int, list[int]]:
    if not (table := batch.seq_id):
        return {batch.all_seq_id: list(range(count))}
    if capacity(table) < count:
        raise InputError(f"batch.seq_id cannot hold {count} items")
    sizes = view(batch.n_seq_id, c_int32, count, "batch.n_seq_id").tolist() if batch.n_seq_id else [1] * count
    most, sequences = getattr(batch, "_most_sequences", MOST_SEQUENCES), dict[int, list[int]]()
    for index, size in enumerate(sizes):
        if not (1 <= size <= most and (ids := table[index])):
            raise InputError(f"batch.seq_id[{index}] must have from 1 to {most} ids, not {size}")
        for id in dict.fromkeys(ids[:size]):
            sequences.setdefault(id, []).append(index)
    return sequences
