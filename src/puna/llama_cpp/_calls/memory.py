"""Editing the KV cache. A range is of positions, from `p0` up to `p1`, and a negative end is open."""

import math
from itertools import groupby

from puna.api import Sequence
from puna.errors import InputError, UnsupportedError
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.handles import ContextHandle


@call
def llama_memory_clear(ctx: ContextHandle, data: bool = True) -> None:
    for sequence in ctx.sequences.values():
        sequence.clear()


@call
@on_failure(False)
def llama_memory_seq_rm(ctx: ContextHandle, seq_id: int, p0: int, p1: int) -> bool:
    """A negative `seq_id` means every sequence."""
    for sequence in list(ctx.sequences.values()) if seq_id < 0 else _chosen(ctx, seq_id):
        _remove(sequence, p0, p1)
    return True


@call
def llama_memory_seq_cp(ctx: ContextHandle, seq_id_src: int, seq_id_dst: int, p0: int, p1: int) -> None:
    """The copy takes the place of what the destination has in the range."""
    source, destination = ctx.sequence(seq_id_src), ctx.sequence(seq_id_dst)
    if source is destination:
        return
    if sum(end - start for start, end in _spans(destination, p0, p1)) < len(destination):
        raise UnsupportedError("Puna cannot copy onto a sequence that has tokens outside the range")
    twin = source.copy()
    if p1 >= 0:
        _remove(twin, p1, -1)
    _remove(twin, 0, max(p0, 0))
    ctx.sequences[seq_id_dst] = twin


@call
def llama_memory_seq_keep(ctx: ContextHandle, seq_id: int) -> None:
    for sequence in _chosen(ctx, seq_id):
        sequence.keep()


@call
def llama_memory_seq_add(ctx: ContextHandle, seq_id: int, p0: int, p1: int, delta: int) -> None:
    """A token that would fall below position 0 is dropped."""
    for sequence in _chosen(ctx, seq_id):
        _remove(sequence, p0, max(-delta, 0) if p1 < 0 else min(p1, max(-delta, 0)))
        for start, end in _spans(sequence, p0, p1):
            sequence.shift(delta, start, end)


@call
def llama_memory_seq_div(ctx: ContextHandle, seq_id: int, p0: int, p1: int, d: int) -> None:
    if d < 1:
        raise InputError(f"positions can be divided by 1 or more, not {d}")
    for sequence in _chosen(ctx, seq_id):
        for start, end in _spans(sequence, p0, p1):
            sequence.divide(d, start, end)


@call
def llama_memory_seq_pos_min(ctx: ContextHandle, seq_id: int) -> int:
    return min((at for sequence in _chosen(ctx, seq_id) for at in sequence.positions), default=-1)


@call
def llama_memory_seq_pos_max(ctx: ContextHandle, seq_id: int) -> int:
    return max((at for sequence in _chosen(ctx, seq_id) for at in sequence.positions), default=-1)


@call
def llama_get_kv_cache_token_count(ctx: ContextHandle) -> int:
    return sum(map(len, ctx.sequences.values()))


llama_kv_cache_clear, llama_kv_cache_seq_keep = llama_memory_clear, llama_memory_seq_keep
llama_kv_cache_seq_rm, llama_kv_cache_seq_cp = llama_memory_seq_rm, llama_memory_seq_cp
llama_kv_cache_seq_shift = llama_kv_cache_seq_add = llama_memory_seq_add
llama_kv_cache_seq_div = llama_memory_seq_div


def _chosen(ctx: ContextHandle, seq_id: int) -> list[Sequence]:
    """An encoder keeps nothing, yet scripts clear it between batches."""
    return [ctx.sequence(seq_id)] if ctx.causal else []


def _spans(sequence: Sequence, p0: int, p1: int) -> list[tuple[int, int]]:
    """The slices of its tokens that lie in the range. There is one, unless a shift has changed the order."""
    positions, end = sequence.positions, math.inf if p1 < 0 else p1
    runs = groupby(range(len(positions)), lambda slot: p0 <= positions[slot] < end)
    return [(slots[0], slots[-1] + 1) for inside, run in runs if inside and (slots := list(run))]


def _remove(sequence: Sequence, p0: int, p1: int) -> None:
    for start, end in reversed(_spans(sequence, p0, p1)):
        if end - start == len(sequence):
            sequence.clear()  # Which need not first compute what the cache has let go.
        else:
            sequence.remove(start, end)
