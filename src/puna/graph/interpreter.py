"""The definition of each operation, in NumPy and double precision. Back ends are tested against it."""

import math
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS, Batch, Chunk
from puna.graph.tensor import Tensor, in_order

Array = NDArray[np.float64]


class Interpreter:
    def __init__(self, result: Tensor) -> None:
        self._tensors = in_order(result)
        # (attention, page, place in the page) -> (key, value)
        self._cache: dict[tuple[Tensor, int, int], tuple[Array, Array]] = {}

    def run(self, batch: Batch) -> Array:
        values: dict[Tensor, Array] = {}
        for tensor in self._tensors:
            values[tensor] = self._compute(tensor, [values[each] for each in tensor.inputs], batch)
        return values[self._tensors[-1]]

    def _compute(self, tensor: Tensor, inputs: list[Array], batch: Batch) -> Array:
        match tensor.op:
            case ops.Embed() as op:
                return np.vstack([_embed(op, chunk) for chunk in batch])
            case ops.Parameter(vector):
                return vector.to_floats()[None].astype(float)
            case ops.Add():
                return inputs[0] + inputs[1]
            case ops.Multiply():
                return inputs[0] * inputs[1]
            case ops.Scale(factor):
                return inputs[0] * factor
            case ops.Silu():
                return inputs[0] * np.exp(-np.logaddexp(0, -inputs[0]))
            case ops.Gelu():
                return np.asarray(inputs[0] * np.vectorize(math.erfc, [float])(-inputs[0] / math.sqrt(2)) / 2)
            case ops.Tanh():
                return np.tanh(inputs[0])
            case ops.Center():
                return np.asarray(inputs[0] - inputs[0].mean(1, keepdims=True))
            case ops.RmsNorm(epsilon):
                return np.asarray(inputs[0] / np.sqrt(np.mean(inputs[0] ** 2, 1, keepdims=True) + epsilon))
            case ops.MatMul(weight) if len(inputs) == 1:
                return inputs[0] @ weight.to_floats().T
            case ops.MatMul(weight):
                return _by_experts(weight.to_floats().astype(float), *inputs)
            case ops.Rope() as rope:
                return _rotate(rope, inputs[0], [position for chunk in batch for position in chunk.positions])
            case ops.Attention() as attention:
                return self._attend(tensor, attention, inputs, batch)
            case ops.Select("selected"):
                return inputs[0][[n in chunk.selected for chunk in batch for n in range(len(chunk.tokens))]]
            case ops.Select():
                return inputs[0][
                    [n <= chunk.outputs for chunk in batch for n in range(len(chunk.selected), 0, -1)]
                ]
            case ops.Route(used=used):
                chosen = np.argsort(-inputs[0], axis=1, kind="stable")[:, :used]
                return np.hstack([chosen, _softmax(np.take_along_axis(inputs[0], chosen, axis=1))])
            case ops.Mix(used):
                by_token = inputs[0].reshape(-1, used, tensor.width)
                return np.asarray(np.einsum("tew,te->tw", by_token, inputs[1][:, used:]))
            case _:
                assert_never(tensor.op)

    def _attend(self, tensor: Tensor, op: ops.Attention, inputs: list[Array], batch: Batch) -> Array:
        rows, results = zip(*inputs, strict=True), []
        for chunk in batch:
            end = chunk.first_slot + len(chunk.tokens)
            places = [(tensor, chunk.pages[slot // PAGE_TOKENS], slot % PAGE_TOKENS) for slot in range(end)]
            own = {slot: next(rows) for slot in range(chunk.first_slot, end)}
            for slot, (_, key, value) in own.items():
                self._cache[places[slot]] = key.reshape(op.kv_heads, -1), value.reshape(op.kv_heads, -1)
            for slot, (query, _, _) in own.items():
                visible = places[: slot + 1] if op.causal else places
                keys, values = zip(*(self._cache[place] for place in visible), strict=True)
                scores = np.einsum(
                    "hgd,shd->hgs", query.reshape(op.kv_heads, -1, op.key_size), np.array(keys)
                )
                results.append(
                    np.einsum("hgs,shd->hgd", _softmax(scores * op.scale), np.array(values)).ravel()
                )
        return np.array(results)


def _embed(op: ops.Embed, chunk: Chunk) -> Array:
    rows: Array = op.table.to_floats()[list(getattr(chunk, op.by) or [0] * len(chunk.tokens))].astype(float)
    if op.by == "tokens" and chunk.vectors is not None:
        rows[len(rows) - len(chunk.vectors) :] = chunk.vectors
    return rows


def _softmax(scores: Array) -> Array:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _by_experts(weights: Array, x: Array, routing: Array) -> Array:
    used = routing.shape[1] // 2
    experts = routing[:, :used].astype(int).ravel()
    rows = x if len(x) == len(experts) else np.repeat(x, used, axis=0)
    return np.asarray(np.einsum("roc,rc->ro", weights[experts], rows))


def _rotate(rope: ops.Rope, x: Array, positions: list[int]) -> Array:
    pairs = np.arange(len(rope.frequencies))
    first, second = (pairs, pairs + len(pairs)) if rope.halves else (2 * pairs, 2 * pairs + 1)
    heads = x.reshape(len(x), -1, rope.head_size).copy()
    turns = rope.magnitude * np.exp(1j * np.outer(positions, rope.frequencies))
    turned = (heads[..., first] + 1j * heads[..., second]) * turns[:, None]
    heads[..., first], heads[..., second] = turned.real, turned.imag
    return heads.reshape(x.shape)
