"""The operations that models are made of. `interpreter.py` defines what each computes."""

from dataclasses import dataclass
from typing import TypeAlias

from puna.formats.tensor import StoredTensor


@dataclass(frozen=True)
class Embed:
    """For each token, its row of the table."""

    table: StoredTensor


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
    """Causal attention of queries to keys and values, which it keeps for the sequence's later tokens."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    scale: float


@dataclass(frozen=True)
class SelectOutputs:
    """Only the rows of the tokens whose results are wanted."""


@dataclass(frozen=True)
class Route:
    """The ids of the `used` highest scores, best first, followed by the softmax of those scores."""

    experts: int
    used: int


@dataclass(frozen=True)
class Mix:
    """For each token, the sum of its experts' rows, weighted as its routing says."""

    used: int


Elementwise: TypeAlias = Add | Multiply | Scale | Silu
Op: TypeAlias = (
    Elementwise | Embed | Parameter | RmsNorm | MatMul | Rope | Attention | SelectOutputs | Route | Mix
)
