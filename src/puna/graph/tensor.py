"""Graphs: tensors that know their shape and the operation that makes them."""

from dataclasses import dataclass
from typing import Literal

from puna.formats.tensor import StoredTensor
from puna.graph import ops


@dataclass(frozen=True)
class Rows:
    """What a tensor has a row for. How many that is, only a batch says."""

    kind: Literal["tokens", "selected", "outputs", "constant"]
    routing: "Tensor | None" = None  # If given, each of those has one row for each expert that it uses.

    @property
    def repeat(self) -> int:
        return 1 if self.routing is None else self.routing.width // 2


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    op: ops.Op
    inputs: tuple["Tensor", ...]
    rows: Rows
    width: int

    def __add__(self, other: "Tensor") -> "Tensor":
        return self._with(ops.Add(), other)

    def __mul__(self, other: "Tensor | float") -> "Tensor":
        if isinstance(other, Tensor):
            return self._with(ops.Multiply(), other)
        return self if other == 1 else self._with(ops.Scale(other))

    def silu(self) -> "Tensor":
        return self._with(ops.Silu())

    def gelu(self) -> "Tensor":
        return self._with(ops.Gelu())

    def tanh(self) -> "Tensor":
        return self._with(ops.Tanh())

    def center(self) -> "Tensor":
        return self._with(ops.Center())

    def rms_norm(self, epsilon: float) -> "Tensor":
        return self._with(ops.RmsNorm(epsilon))

    def rope(self, rope: ops.Rope) -> "Tensor":
        _require(self.rows == Rows("tokens") and self.width % rope.head_size == 0, "whole heads of tokens")
        _require(0 < 2 * len(rope.frequencies) <= rope.head_size, "pairs that fit in a head")
        return self._with(rope)

    def matmul(self, weight: StoredTensor, routing: "Tensor | None" = None) -> "Tensor":
        *experts, width, columns = weight.shape
        _require(columns == self.width, f"{columns} columns for {weight.name}")
        if routing is None:
            _require(not experts and self.rows.routing is None, f"a routing for {weight.name}")
            return Tensor(ops.MatMul(weight), (self,), self.rows, width)
        rows = Rows(routing.rows.kind, routing)
        _require(isinstance(routing.op, ops.Route) and experts == [routing.op.experts], "the routed experts")
        _require(self.rows in (routing.rows, rows), "the routed rows")
        return Tensor(ops.MatMul(weight), (self, routing), rows, width)

    def selected(self) -> "Tensor":
        _require(self.rows == Rows("tokens"), "a row for each token")
        return Tensor(ops.Select("selected"), (self,), Rows("selected"), self.width)

    def outputs(self) -> "Tensor":
        _require(self.rows == Rows("selected"), "the selected rows")
        return Tensor(ops.Select("outputs"), (self,), Rows("outputs"), self.width)

    def route(self, used: int) -> "Tensor":
        _require(0 < used <= self.width and self.rows.routing is None, "enough experts")
        return Tensor(ops.Route(self.width, used), (self,), self.rows, 2 * used)

    def mix(self) -> "Tensor":
        routing = self.rows.routing
        if routing is None:
            raise ValueError("the graph needs experts' rows here")
        return Tensor(ops.Mix(self.rows.repeat), (self, routing), routing.rows, self.width)

    def _with(self, op: ops.Op, *others: "Tensor") -> "Tensor":
        for other in others:
            _require(
                other.width == self.width and other.rows in (self.rows, Rows("constant")), "equal shapes"
            )
        return Tensor(op, (self, *others), self.rows, self.width)


def embed(table: StoredTensor, by: Literal["tokens", "positions", "types"] = "tokens") -> Tensor:
    _, width = table.shape
    return Tensor(ops.Embed(table, by), (), Rows("tokens"), width)


def parameter(vector: StoredTensor) -> Tensor:
    (width,) = vector.shape
    return Tensor(ops.Parameter(vector), (), Rows("constant"), width)


def attention(
    query: Tensor, key: Tensor, value: Tensor, heads: int, kv_heads: int, scale: float, causal: bool = True
) -> Tensor:
    op = ops.Attention(heads, kv_heads, key.width // kv_heads, value.width // kv_heads, scale, causal)
    widths = (heads * op.key_size, kv_heads * op.key_size, kv_heads * op.value_size)
    _require(heads % kv_heads == 0 and (query.width, key.width, value.width) == widths, "whole heads")
    _require(query.rows == key.rows == value.rows == Rows("tokens"), "a row for each token")
    return Tensor(op, (query, key, value), query.rows, heads * op.value_size)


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


def _require(holds: bool, what: str) -> None:
    """Kernels trust these shapes. A model reports a bad file before it gets here, so this finds bugs."""
    if not holds:
        raise ValueError(f"the graph needs {what} here")
