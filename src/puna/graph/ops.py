"""The operations that models are made of. `interpreter.py` defines what each computes."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from puna.formats.tensor import StoredTensor


@dataclass(frozen=True)
class Embed:
    """For each token, the row of the table that its id, its position or its type names."""

    table: StoredTensor
    by: Literal["tokens", "positions", "types"] = "tokens"


@dataclass(frozen=True)
class Parameter:
    """A stored vector, as a single row that stands for every row."""

    vector: StoredTensor


@dataclass(frozen=True)
class Add:
    pass


@dataclass(frozen=True)
class Multiply:
    pass


@dataclass(frozen=True)
class Scale:
    factor: float


@dataclass(frozen=True)
class Silu:
    pass


@dataclass(frozen=True)
class Gelu:
    """The exact one, and not its approximation by tanh."""


@dataclass(frozen=True)
class Tanh:
    pass


@dataclass(frozen=True)
class Center:
    """Each row less its mean."""


@dataclass(frozen=True)
class RmsNorm:
    epsilon: float


@dataclass(frozen=True)
class MatMul:
    """Each row times the transposed weight. With a routing, times the weight of each chosen expert."""

    weight: StoredTensor


@dataclass(frozen=True)
class Rope:
    """Turns pair `i` of each head by `position * frequencies[i]`. Columns past the pairs pass through."""

    head_size: int
    frequencies: tuple[float, ...]
    halves: bool = False  # Pair `i` is columns (i, i + pairs), and otherwise (2i, 2i + 1).
    magnitude: float = 1.0


@dataclass(frozen=True)
class Attention:
    """Attention of queries to keys and values.

    If causal, it keeps those for the sequence's later tokens. If not, a chunk must be a whole sequence.
    """

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    scale: float
    causal: bool = True


@dataclass(frozen=True)
class Select:
    """Of the tokens' rows, those that a chunk selects. Of those in turn, its outputs."""

    kind: Literal["selected", "outputs"]


@dataclass(frozen=True)
class Route:
    """The ids of the `used` highest scores, best first, followed by the softmax of those scores."""

    experts: int
    used: int


@dataclass(frozen=True)
class Mix:
    """For each token, the sum of its experts' rows, weighted as its routing says."""

    used: int


Elementwise: TypeAlias = Add | Multiply | Scale | Silu | Gelu | Tanh
RowWise: TypeAlias = Center | RmsNorm
Op: TypeAlias = Elementwise | RowWise | Embed | Parameter | MatMul | Rope | Attention | Select | Route | Mix
