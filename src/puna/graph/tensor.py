"""Graphs: tensors that know their shape and the operation that makes them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from puna.formats.tensor import StoredTensor
from puna.graph import ops

HEAD_ROWS = 32  # Matrices with a multiple of so many rows can be stacked into one product.


@dataclass(frozen=True)
class Rows:
    """What a tensor has a row for. How many that is, only a batch says."""

    kind: Literal["tokens", "selected", "outputs", "constant"]
    routing: "Tensor | None" = None  # If given, each of those has one row for each expert that it uses.

    @property
    def repeat(self) -> int:
        return 1 if self.routing is None else self.routing.width // 2


TOKEN_ROWS = (Rows("tokens"), Rows("selected"))


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    op: ops.Op
    inputs: tuple["Tensor", ...]
    rows: Rows
    width: int

    def __add__(self, other: "Tensor | float") -> "Tensor":
        return self._with(ops.Add(), other if isinstance(other, Tensor) else constant([other] * self.width))

    def __mul__(self, other: "Tensor | float") -> "Tensor":
        if isinstance(other, Tensor):
            return self._with(ops.Multiply(), other)
        return self if other == 1 else self._with(ops.Scale(other))

    def scaled_by(self, op: ops.AdapterScale) -> "Tensor":
        require(not op.ids_only or self.rows == Rows("tokens"), "a row for each token")
        return self._with(op)

    def silu(self) -> "Tensor":
        return self._with(ops.Silu())

    def gelu(self, approximate: bool = False) -> "Tensor":
        return self._with(ops.Gelu(approximate))

    def tanh(self) -> "Tensor":
        return self._with(ops.Tanh())

    def sigmoid(self) -> "Tensor":
        return self._with(ops.Sigmoid())

    def exp(self) -> "Tensor":
        return self._with(ops.Exp())

    def softplus(self) -> "Tensor":
        return self._with(ops.Softplus())

    def clamp(self, least: float = -math.inf, most: float = math.inf) -> "Tensor":
        return self._with(ops.Clamp(least, most))

    def square(self) -> "Tensor":
        return self._with(ops.Square())

    def center(self, size: int | None = None) -> "Tensor":
        return self._with(ops.Center(self._run_of(size)))

    def rms_norm(self, epsilon: float, size: int | None = None) -> "Tensor":
        return self._with(ops.RmsNorm(epsilon, self._run_of(size)))

    def split(self, *sizes: int, heads: int = 1) -> list["Tensor"]:
        """Each head is cut into pieces of these sizes. A result has one piece of every head."""
        require(heads * sum(sizes) == self.width and min(sizes) > 0, "pieces that make whole heads")
        parts = [
            ops.Part(start, size, sum(sizes))
            for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)
        ]
        return [Tensor(ops.Arrange(heads, (part,)), (self,), self.rows, heads * part.size) for part in parts]

    def spread(self, times: int) -> "Tensor":
        return Tensor(ops.Spread(times), (self,), self.rows, self.width * times)

    def rope(self, rope: ops.Rope) -> "Tensor":
        require(self.rows in TOKEN_ROWS and self.width % rope.head_size == 0, "whole heads of tokens")
        require(0 < 2 * len(rope.frequencies) <= rope.head_size, "pairs that fit in a head")
        return self._with(rope)

    def matmul(self, weight: StoredTensor, routing: "Tensor | None" = None) -> "Tensor":
        *experts, width, columns = weight.shape
        require(columns == self.width, f"{columns} columns for {weight.name}")
        if routing is None:
            require(not experts and self.rows.routing is None, f"a routing for {weight.name}")
            return Tensor(ops.MatMul(weight), (self,), self.rows, width)
        rows = Rows(routing.rows.kind, routing)
        require(isinstance(routing.op, ops.Route) and experts == [routing.op.experts], "the routed experts")
        require(self.rows in (routing.rows, rows), "the routed rows")
        return Tensor(ops.MatMul(weight), (self, routing), rows, width)

    def matmul_by_heads(self, weights: StoredTensor) -> "Tensor":
        """Each head times its own of a stack of matrices."""
        heads, rows, columns = weights.shape
        require(
            heads * columns == self.width and self.rows.routing is None, f"whole heads for {weights.name}"
        )
        if rows % HEAD_ROWS:
            matrices = [replace(weights.part(head, head + 1), shape=(rows, columns)) for head in range(heads)]
            return join(*map(Tensor.matmul, self.split(*[columns] * heads), matrices))
        stacked = replace(weights, shape=(heads * rows, columns))
        return Tensor(ops.MatMul(stacked, heads), (self,), self.rows, heads * rows)

    def by_expert(self, table: StoredTensor) -> "Tensor":
        """A tensor like this routed one, such as its biases."""
        if (routing := self.rows.routing) is None or not isinstance(routing.op, ops.Route):
            raise ValueError("the graph needs experts' rows here")
        require(
            table.shape in ((routing.op.experts,), (routing.op.experts, self.width)), "a row for each expert"
        )
        return Tensor(ops.ByExpert(table), (routing,), self.rows, self.width)

    def selected(self) -> "Tensor":
        require(self.rows == Rows("tokens"), "a row for each token")
        return Tensor(ops.Select("selected"), (self,), Rows("selected"), self.width)

    def outputs(self) -> "Tensor":
        require(self.rows == Rows("selected"), "the selected rows")
        return Tensor(ops.Select("outputs"), (self,), Rows("outputs"), self.width)

    def route(self, op: ops.Route, bias: "Tensor | None" = None) -> "Tensor":
        group = op.experts // op.groups
        require(op.experts == self.width == group * op.groups and self.rows.routing is None, "equal groups")
        require(0 < op.used <= group * op.groups_used <= op.experts, "enough experts")
        require(op.groups == 1 or 0 < op.group_best <= group, "groups of enough experts")
        require(
            bias is None or (bias.width, bias.rows.kind) == (self.width, "constant"), "a bias for each expert"
        )
        inputs = (self,) if bias is None else (self, bias)
        return Tensor(replace(op, has_bias=bias is not None), inputs, self.rows, 2 * op.used)

    def mix(self) -> "Tensor":
        routing = self.rows.routing
        if routing is None:
            raise ValueError("the graph needs experts' rows here")
        return Tensor(ops.Mix(self.rows.repeat), (self, routing), routing.rows, self.width)

    def _run_of(self, size: int | None) -> int | None:
        require(size is None or self.width % size == 0, "whole heads")
        return None if size == self.width else size

    def _with(self, op: ops.Op, *others: "Tensor") -> "Tensor":
        inputs = (self, *others)
        if any(
            each.rows == Rows("selected") for each in inputs
        ):  # The other tokens' rows are of no more use.
            inputs = tuple(each.selected() if each.rows == Rows("tokens") else each for each in inputs)
        for other in inputs[1:]:
            require(
                other.width == self.width and other.rows in (inputs[0].rows, Rows("constant")), "equal shapes"
            )
        require(self.rows != Rows("constant"), "a tensor that is no constant")
        return Tensor(op, inputs, inputs[0].rows, self.width)


def embed(table: StoredTensor, by: Literal["tokens", "positions", "types"] = "tokens") -> Tensor:
    _, width = table.shape
    return Tensor(ops.Embed(table, by), (), Rows("tokens"), width)


def parameter(vector: StoredTensor, repeat: int = 1) -> Tensor:
    (width,) = vector.shape
    return Tensor(ops.Parameter(vector, repeat), (), Rows("constant"), width * repeat)


def constant(values: ArrayLike) -> Tensor:
    return parameter(StoredTensor.of("a constant", np.ravel(values)))


def join(*tensors: Tensor, heads: int = 1) -> Tensor:
    """Side by side within each head. The reverse of `split`."""
    require(all(each.width % heads == 0 and each.rows == tensors[0].rows for each in tensors), "whole heads")
    parts = tuple(ops.Part(0, each.width // heads, each.width // heads) for each in tensors)
    return Tensor(ops.Arrange(heads, parts), tensors, tensors[0].rows, sum(each.width for each in tensors))


def in_order(*results: Tensor) -> list[Tensor]:
    """The results and all that they depend on, each after its inputs."""
    ordered: dict[Tensor, None] = {}
    waiting = list(results)
    while waiting:
        missing = [each for each in waiting[-1].inputs if each not in ordered]
        if missing:
            waiting += reversed(missing)
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def first_table(tensors: Iterable[Tensor]) -> Tensor:
    """The embedding for which input vectors may stand in."""
    return next(each for each in tensors if isinstance(each.op, ops.Embed) and each.op.by == "tokens")


def require(holds: bool, what: str) -> None:
    """Kernels trust these shapes. A model reports a bad file before it gets here, so this finds bugs."""
    if not holds:
        raise ValueError(f"the graph needs {what} here")
