"""Running a batch."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.api.feeding import Feed, feed
from puna.errors import InputError, PromptTooLongError, UnsupportedError
from puna.llama_cpp._calls.batches import Entries, entries_of, llama_batch_get_one
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.handles import ContextHandle, Outputs
from puna.llama_cpp._calls.memory import llama_memory_seq_rm
from puna.llama_cpp._calls.structures import llama_batch
from puna.models.network import POOLED_ROWS

logger = logging.getLogger(__name__)

Rows = NDArray[np.float32]


@call
@on_failure(-1)
def llama_decode(ctx: ContextHandle, batch: llama_batch) -> int:
    """0 if it ran, 1 if a sequence has no room for it, and -1 if it is not valid. Then nothing changes."""
    if ctx.source.traits and ctx.source.traits.decoder_start is not None:
        raise UnsupportedError(
            "Puna does not support llama_decode for an encoder-decoder; use Llama's completions"
        )
    if ctx.source.traits and ctx.source.traits.masking and not ctx.embeddings:
        raise UnsupportedError("Puna's llama_decode gives no logits for a diffusion model; use puna.Model")
    return _run(ctx, batch)


def _run(ctx: ContextHandle, batch: llama_batch) -> int:
    entries = entries_of(batch, ctx)
    try:
        ctx.outputs = _decode(ctx, entries) if ctx.causal and ctx.pooling != "rank" else _encode(ctx, entries)
    except PromptTooLongError as error:
        logger.warning("llama_decode: %s", error)
        return 1
    return 0


@call
@on_failure(-1)
def llama_encode(ctx: ContextHandle, batch: llama_batch) -> int:
    if ctx.causal:
        raise UnsupportedError("Puna supports llama_encode only for encoders; this model needs llama_decode")
    return _run(ctx, batch)


@call
def llama_eval(ctx: ContextHandle, tokens: Any, n_tokens: int, n_past: int) -> int:
    return _replace_from(ctx, n_past, llama_batch_get_one(tokens, n_tokens))


@call
def llama_eval_embd(ctx: ContextHandle, embd: Any, n_tokens: int, n_past: int) -> int:
    return _replace_from(ctx, n_past, llama_batch(n_tokens, embd=embd))


def _replace_from(ctx: ContextHandle, position: int, batch: llama_batch) -> int:
    if position < 0:
        raise InputError(f"n_past cannot be {position}")
    batch.all_pos_0, batch.all_pos_1 = position, 1
    llama_memory_seq_rm(ctx, -1, position, -1)
    return llama_decode(ctx, batch)


def _decode(ctx: ContextHandle, entries: Entries) -> Outputs:
    if ctx.embeddings and ctx.pooling == "rank":
        raise UnsupportedError("Puna supports rank pooling only for cross-encoders")
    # Empty sequences that get the same entries are computed once, and copied.
    leaders: dict[object, int] = {}
    leader_of = {
        id: leaders.setdefault(id if len(ctx.sequence(id)) else tuple(indices), id)
        for id, indices in entries.sequences.items()
    }
    own = {id: entries.sequences[id] for id in leaders.values()}
    results = dict(zip(own, feed(*(_feed(ctx, id, entries) for id in own)), strict=True))
    for id, leader in leader_of.items():
        if id != leader:
            ctx.sequences[id] = ctx.sequence(leader).copy()
    outputs = Outputs(_gathered(entries, {id: each.logits for id, each in results.items()}), entries.wanted)
    if ctx.embeddings:
        outputs.embeddings = _gathered(entries, {id: each.states for id, each in results.items()})
        if ctx.pooling != "none":
            span = POOLED_ROWS[ctx.pooling]
            outputs.pooled = {id: results[leader].states[span].mean(0) for id, leader in leader_of.items()}
    return outputs


def _feed(ctx: ContextHandle, id: int, entries: Entries) -> Feed:
    sequence, indices, positions = ctx.sequence(id), entries.sequences[id], None
    if entries.positions is not None:
        positions = entries.positions[indices].tolist()
        start = max(sequence.positions, default=positions[0] - 1) + 1
        if positions != list(range(start, start + len(positions))):
            raise InputError(f"the positions for sequence {id} must go up by one from {start}")
    wanted = set(entries.wanted)
    reporting = next((len(indices) - place for place, index in enumerate(indices) if index in wanted), 0)
    states = len(indices) if ctx.embeddings else 0
    return Feed(sequence, entries.inputs[indices], positions=positions, logits=reporting, states=states)


def _encode(ctx: ContextHandle, entries: Entries) -> Outputs:
    texts = entries.sequences.values()
    if entries.inputs.ndim == 2:
        raise UnsupportedError("Puna does not support vectors as an encoder's input")
    if entries.positions is not None and any(
        entries.positions[text].tolist() != list(range(len(text))) for text in texts
    ):
        raise UnsupportedError("Puna's encoders support only positions that go up by one from 0")
    tokens = [entries.inputs[text].tolist() for text in texts]
    vectors = ctx.model.embed(tokens, pooling=ctx.pooling, normalize=False)
    by_sequence = dict(zip(entries.sequences, vectors, strict=True))
    if ctx.pooling == "none":
        return Outputs(indices=entries.wanted, embeddings=_gathered(entries, by_sequence))
    return Outputs(pooled=by_sequence)


def _gathered(entries: Entries, by_sequence: dict[int, Rows]) -> Rows | None:
    """The wanted rows in the batch's order, from those of each sequence's last entries."""
    rows: dict[int, Rows] = {}
    for id, matrix in by_sequence.items():
        if len(matrix) == len(entries.wanted) > 0 and entries.sequences[id][-len(matrix) :] == entries.wanted:
            return matrix  # It may be a gigabyte.
        rows.update(zip(reversed(entries.sequences[id]), matrix[::-1], strict=False))
    return np.array([rows[index] for index in entries.wanted]) if entries.wanted else None
