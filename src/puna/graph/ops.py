"""The operations that models are made of. `interpreter.py` defines what each computes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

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
    repeat: int = 1  # So many times over, as for each head.


@dataclass(frozen=True)
class ByExpert:
    """For each routed row, its expert's row of the table. An expert's lone number fills a row."""

    table: StoredTensor


@dataclass(frozen=True)
class AdapterScale:
    """Each row times its chunk's scale for this adapter, or times `usual` if the chunk has none."""

    adapter: int
    usual: float
    ids_only: bool = False  # A token that is given as a vector gets 0.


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
    approximate: bool = False  # By tanh.


@dataclass(frozen=True)
class Sigmoid:
    pass


@dataclass(frozen=True)
class Exp:
    pass


@dataclass(frozen=True)
class Softplus:
    pass


@dataclass(frozen=True)
class Clamp:
    least: float
    most: float


@dataclass(frozen=True)
class Square:
    pass


@dataclass(frozen=True)
class Tanh:
    pass


@dataclass(frozen=True)
class Center:
    """Each row less its mean, or each run of `size` columns less its own."""

    size: int | None = None


@dataclass(frozen=True)
class RmsNorm:
    epsilon: float
    size: int | None = None


class Part(NamedTuple):
    start: int
    size: int
    stride: int  # From one head's start to the next one's. With 0, all heads share it.


@dataclass(frozen=True)
class Arrange:
    """Each of its heads is one part of each input, side by side."""

    heads: int
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Spread:
    """Each column so many times in a row."""

    times: int


@dataclass(frozen=True)
class MatMul:
    """Each row times the transposed weight. With a routing, times the weight of each chosen expert."""

    weight: StoredTensor
    heads: int = 1  # Each head of a row meets only its own share of the weight's rows.
    # A promise that rows where this scale is 0 are 0 or get multiplied by it, so a back end may give zeros.
    scaled_by: AdapterScale | None = None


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
    After the values come the inputs that `bias` and `has_sinks` call for. Distances count slots.
    """

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    scale: float
    causal: bool = True
    window: int = 0  # A query sees so many keys, its own included. With 0 it sees all.
    softcap: float = 0.0  # A score becomes `softcap * tanh(score / softcap)`.
    # Added to each score: a head's slope times the key's slot less the query's, or the head's entry for that
    # difference in a table that runs from `-reach` to `reach`, whose ends also serve all beyond them.
    bias: Literal["none", "slopes", "table"] = "none"
    reach: int = 0
    has_sinks: bool = False  # Each head has one more score, with a value of zero.
    # A decoder's attention sees either the slots of its encoded prompt, or only those after them.
    sees: Literal["all", "prompt", "reply"] = "all"
    is_latent: bool = False  # A value is its key's last columns, so a cache need not keep it.


@dataclass(frozen=True)
class Convolve:
    """Each column's last few tokens, oldest first, times that column's row of taps."""

    taps: StoredTensor


@dataclass(frozen=True)
class Recur:
    """Each head keeps a matrix S, of keys by values. It takes queries, keys, values, decays and perhaps more.

    For each token, S becomes `decay * S + outer(key, value)`, and the result is `query @ S`. A decay is one
    factor for a head, or one for each column of its key. Under the `delta` rule, the value first becomes
    `rate * (value - key @ (decay * S))`, with a rate for each head. Under the `bonus` rule, the result is
    `query @ (S + outer(bonus * key, value))`, with the S of before the token.
    """

    heads: int
    key_heads: int
    key_size: int
    value_size: int
    rule: Literal["plain", "delta", "bonus"]
    decays_by_column: bool
    keys_take_turns: bool  # Head `h` has key `h % key_heads`. Otherwise neighbours share one.


@dataclass(frozen=True)
class Select:
    """Of the tokens' rows, those that a chunk selects. Of those in turn, its outputs."""

    kind: Literal["selected", "outputs"]


@dataclass(frozen=True)
class Route:
    """The ids of the `used` likeliest experts, best first, followed by their weights.

    A second input is a bias, which counts only for choosing. With `groups`, only the experts of the best
    `groups_used` are chosen, and a group is as good as the sum of its `group_best` likeliest.
    """

    experts: int
    used: int
    gating: Literal["softmax", "sigmoid"] = "softmax"
    normalized: bool = True  # The weights of those chosen are scaled to add up to 1.
    groups: int = 1
    groups_used: int = 1
    group_best: int = 2
    has_bias: bool = False


@dataclass(frozen=True)
class Mix:
    """For each token, the sum of its experts' rows, weighted as its routing says."""

    used: int


Elementwise: TypeAlias = (
    Add | Multiply | Scale | Silu | Gelu | Tanh | Sigmoid | Exp | Softplus | Clamp | Square
)
RowWise: TypeAlias = Center | RmsNorm
Lookup: TypeAlias = Embed | Parameter | ByExpert
Rearranging: TypeAlias = Arrange | Spread | Select
Recurrent: TypeAlias = Convolve | Recur
Op: TypeAlias = (
    Elementwise | RowWise | Lookup | Rearranging | Recurrent | AdapterScale
    | MatMul | Rope | Attention | Route | Mix
)  # fmt: skip
