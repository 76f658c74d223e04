"""The definition of each operation, in NumPy and double precision. Back ends are tested against it."""

import math
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from puna.graph import ops
from puna.graph.batch import Batch, Chunk
from puna.graph.remembering import Array, Memory, softmax
from puna.graph.tensor import Tensor, first_table, in_order


class Interpreter:
    def __init__(self, result: Tensor) -> None:
        self._tensors = in_order(result)
        self._memory = Memory()
        self._table = first_table(self._tensors)

    def run(self, batch: Batch) -> Array:
        values: dict[Tensor, Array] = {}
        for tensor in self._tensors:
            values[tensor] = self._compute(tensor, [values[each] for each in tensor.inputs], batch)
        return values[self._tensors[-1]]

    def _compute(self, tensor: Tensor, inputs: list[Array], batch: Batch) -> Array:
        match tensor.op:
            case ops.Embed() as op:
                return np.vstack([_embed(op, chunk, tensor is self._table) for chunk in batch])
            case ops.Parameter(vector, repeat):
                return np.tile(vector.to_floats(), repeat)[None].astype(float)
            case ops.AdapterScale() as op:
                scales = [scale for chunk in batch for scale in chunk.row_scales(op, tensor.rows.kind)]
                return np.asarray(inputs[0] * np.repeat(scales, tensor.rows.repeat)[:, None])
            case ops.ByExpert(table):
                rows = table.to_floats().reshape(table.shape[0], -1)[_experts(inputs[0])]
                return np.broadcast_to(rows, (len(rows), tensor.width)).astype(float)
            case op if isinstance(op, ops.Elementwise):
                return np.asarray(_elementwise(op, *inputs))
            case ops.Center(size):
                runs = inputs[0].reshape(-1, size or tensor.width)
                return np.reshape(runs - runs.mean(1, keepdims=True), inputs[0].shape)
            case ops.RmsNorm(epsilon, size):
                runs = inputs[0].reshape(-1, size or tensor.width)
                return np.reshape(
                    runs / np.sqrt(np.mean(runs**2, 1, keepdims=True) + epsilon), inputs[0].shape
                )
            case ops.Arrange(heads, parts):
                return np.hstack([
                    x[:, part.start + head * part.stride :][:, : part.size]
                    for head in range(heads)
                    for x, part in zip(inputs, parts, strict=True)
                ])  # fmt: skip
            case ops.Spread(times):
                return np.repeat(inputs[0], times, axis=1)
            case ops.MatMul(weight, heads) if len(inputs) == 1:
                pairs = zip(np.hsplit(inputs[0], heads), np.vsplit(weight.to_floats(), heads), strict=True)
                return np.hstack([x @ matrix.T for x, matrix in pairs])
            case ops.MatMul(weight):
                return _by_experts(weight.to_floats().astype(float), *inputs)
            case ops.Rope() as rope:
                positions = [chunk.positions[n] for chunk in batch for n in chunk.among(tensor.rows.kind)]
                return _rotate(rope, inputs[0], positions)
            case ops.Attention() as attention:
                return self._memory.attend(tensor, attention, inputs, batch)
            case ops.Convolve() | ops.Recur() as recurrent:
                return self._memory.recur(tensor, recurrent, inputs, batch)
            case ops.Select("selected"):
                return inputs[0][[n in chunk.selected for chunk in batch for n in range(len(chunk.tokens))]]
            case ops.Select():
                return inputs[0][
                    [n <= chunk.outputs for chunk in batch for n in range(len(chunk.selected), 0, -1)]
                ]
            case ops.Route() as route:
                return _route(route, *inputs)
            case ops.Mix(used):
                by_token = inputs[0].reshape(-1, used, tensor.width)
                return np.asarray(np.einsum("tew,te->tw", by_token, inputs[1][:, used:]))
            case _:
                raise AssertionError(tensor.op)


def _elementwise(op: ops.Elementwise, x: Array, *others: Array) -> Any:
    match op:
        case ops.Add():
            return x + others[0]
        case ops.Multiply():
            return x * others[0]
        case ops.Scale(factor):
            return x * factor
        case ops.Silu():
            return x * _sigmoid(x)
        case ops.Gelu(approximate=True):
            return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
        case ops.Gelu():
            return x * np.asarray(np.vectorize(math.erfc, [float])(-x / math.sqrt(2))) / 2
        case ops.Tanh():
            return np.tanh(x)
        case ops.Sigmoid():
            return _sigmoid(x)
        case ops.Exp():
            return np.exp(np.minimum(x, 88))
        case ops.Softplus():
            return np.logaddexp(0, x)
        case ops.Clamp(least, most):
            return np.clip(x, least, most)
        case ops.Square():
            return x * x
        case _:
            assert_never(op)


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _route(op: ops.Route, scores: Array, bias: Array | float = 0.0) -> Array:
    odds = softmax(scores) if op.gating == "softmax" else _sigmoid(scores)
    groups = (odds + bias).reshape(len(odds), op.groups, op.experts // op.groups)
    worth = np.sort(groups)[..., -op.group_best :].sum(-1)
    places = np.argsort(np.argsort(-worth, kind="stable"))
    allowed = np.where((places < op.groups_used)[..., None], groups, -np.inf).reshape(odds.shape)
    chosen = np.argsort(-allowed, kind="stable")[:, : op.used]
    weights = np.take_along_axis(odds, chosen, axis=1)
    return np.hstack([chosen, weights / weights.sum(1, keepdims=True) if op.normalized else weights])


def _embed(op: ops.Embed, chunk: Chunk, takes_vectors: bool) -> Array:
    rows: Array = op.table.to_floats()[list(getattr(chunk, op.by) or [0] * len(chunk.tokens))].astype(float)
    if takes_vectors and chunk.vectors is not None:
        rows[len(rows) - len(chunk.vectors) :] = chunk.vectors
    return rows


def _experts(routing: Array) -> NDArray[np.int64]:
    return routing[:, : routing.shape[1] // 2].astype(int).ravel()


def _by_experts(weights: Array, x: Array, routing: Array) -> Array:
    experts = _experts(routing)
    rows = x if len(x) == len(experts) else np.repeat(x, routing.shape[1] // 2, axis=0)
    return np.asarray(np.einsum("roc,rc->ro", weights[experts], rows))


def _rotate(rope: ops.Rope, x: Array, positions: list[int]) -> Array:
    pairs = np.arange(len(rope.frequencies))
    first, second = (pairs, pairs + len(pairs)) if rope.halves else (2 * pairs, 2 * pairs + 1)
    heads = x.reshape(len(x), x.shape[1] // rope.head_size, rope.head_size).copy()
    turns = rope.magnitude * np.exp(1j * np.outer(positions, rope.frequencies))
    turned = (heads[..., first] + 1j * heads[..., second]) * turns[:, None]
    heads[..., first], heads[..., second] = turned.real, turned.imag
    return heads.reshape(x.shape)
