"""The interpreter's definitions of the operations that keep something from one step to the next."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS, Batch
from puna.graph.tensor import Tensor

Array: TypeAlias = NDArray[np.float64]


class Memory:
    def __init__(self) -> None:
        # (attention, page, place in the page) -> (key, value)
        self._cache: dict[tuple[Tensor, int, int], tuple[Array, Array]] = {}
        self._states: dict[tuple[Tensor, int | None], Array] = {}

    def attend(self, tensor: Tensor, op: ops.Attention, inputs: list[Array], batch: Batch) -> Array:
        queries, rows, results = iter(inputs[0]), zip(*inputs[1:3], strict=True), []
        for chunk in batch:
            end = chunk.first_slot + len(chunk.tokens)
            pages = (op.window and chunk.window_pages) or chunk.pages
            places = [(tensor, pages[slot // PAGE_TOKENS], slot % PAGE_TOKENS) for slot in range(end)]
            for slot, (key, value) in zip(range(chunk.first_slot, end), rows, strict=False):
                self._cache[places[slot]] = key.reshape(op.kv_heads, -1), value.reshape(op.kv_heads, -1)
            for token, query in zip(chunk.among(tensor.rows.kind), queries, strict=False):
                slot = chunk.first_slot + token
                first = chunk.encoded if op.sees == "reply" else 0
                visible = np.arange(first, slot + 1 if op.causal else chunk.encoded or end)[-op.window :]
                keys, values = zip(*(self._cache[places[each]] for each in visible), strict=True)
                scores = np.einsum(
                    "hgd,shd->hgs", query.reshape(op.kv_heads, -1, op.key_size), np.array(keys)
                )
                weights = _weights(op, scores.reshape(op.heads, -1), visible - slot, inputs[3:])
                results.append(
                    np.einsum("hgs,shd->hgd", weights.reshape(scores.shape), np.array(values)).ravel()
                )
        return np.reshape(results, (-1, tensor.width))

    def recur(self, tensor: Tensor, op: ops.Recurrent, inputs: list[Array], batch: Batch) -> Array:
        rows, results = (
            zip(*(np.broadcast_to(x, (len(inputs[0]), x.shape[1])) for x in inputs), strict=True),
            [],
        )
        for leg in (leg for chunk in batch for leg in chunk.legs):
            state = self._states.get((tensor, leg.source), np.zeros(()))
            for _ in range(leg.tokens):
                step = (
                    _convolve(op, state, *next(rows))
                    if isinstance(op, ops.Convolve)
                    else _recur(op, state, *next(rows))
                )
                results.append(step[0])
                state = step[1]
            self._states[tensor, leg.target] = state
        return np.array(results)


def softmax(scores: Array) -> Array:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _weights(op: ops.Attention, scores: Array, distances: NDArray[np.int64], extras: list[Array]) -> Array:
    scores = op.softcap * np.tanh(scores * op.scale / op.softcap) if op.softcap else scores * op.scale
    if op.bias == "slopes":
        scores = scores + extras[0].T * distances
    if op.bias == "table":
        scores = scores + extras[0].reshape(op.heads, -1)[:, distances.clip(-op.reach, op.reach) + op.reach]
    return softmax(np.hstack([scores, extras[-1].T]))[:, :-1] if op.has_sinks else softmax(scores)


def _convolve(op: ops.Convolve, state: Array, x: Array) -> tuple[Array, Array]:
    taps = op.taps.to_floats().T
    recent = np.vstack([np.broadcast_to(state, taps[1:].shape), x])
    return (taps * recent).sum(0), recent[1:]


def _recur(
    op: ops.Recur, state: Array, query: Array, key: Array, value: Array, decay: Array, *more: Array
) -> tuple[Array, Array]:
    heads = np.arange(op.heads)
    own = heads % op.key_heads if op.keys_take_turns else heads // (op.heads // op.key_heads)
    query, key = (each.reshape(op.key_heads, -1, 1)[own] for each in (query, key))
    value, decayed = value.reshape(op.heads, 1, -1), decay.reshape(op.heads, -1, 1) * state
    if op.rule == "delta":
        value = more[0][:, None, None] * (value - (key * decayed).sum(1, keepdims=True))
    after = decayed + key * value
    seen = state + more[0].reshape(key.shape) * key * value if op.rule == "bonus" else after
    return (query * seen).sum(1).ravel(), after
