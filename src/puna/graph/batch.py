"""What one step computes: a flat batch of tokens from any number of sequences."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from puna.graph.ops import AdapterScale

PAGE_TOKENS = 32


class Leg(NamedTuple):
    """So many of a chunk's tokens lead from one slot of recurrent state to another, or to the same one."""

    tokens: int
    source: int | None  # None at a sequence's start.
    target: int


class Chunk(NamedTuple):
    """Consecutive tokens of one sequence."""

    tokens: Sequence[int]
    positions: Sequence[int]  # What RoPE sees of each token.
    first_slot: int  # How many tokens the sequence has in the cache before these.
    pages: Sequence[int]  # Slot `s` is in page `pages[s // PAGE_TOKENS]`.
    outputs: int  # How many of the last tokens have their logits wanted.
    states: range = range(0)  # The tokens whose final hidden states are wanted. If any, the outputs too.
    types: Sequence[int] = ()  # For each token, which text of a pair it is in. If not given, the first.
    picked: Sequence[int] = ()  # If the outputs are not the last tokens, which they are, in ascending order.
    vectors: NDArray[np.float32] | None = None  # They stand in for the embeddings of the last tokens.
    window_pages: Sequence[
        int
    ] = ()  # Like `pages`, for layers that hold only a window. Older ones are not read.
    legs: Sequence[Leg] = ()
    encoded: int = 0  # If these are a decoder's tokens, how many slots before them its encoder has filled.
    scales: Sequence[float] = ()  # One for each of the graph's adapters, if not their usual ones.

    @property
    def selected(self) -> Sequence[int]:
        """The tokens that have to pass the last layer."""
        return self.picked or self.states or range(len(self.tokens) - self.outputs, len(self.tokens))

    def row_scales(self, op: AdapterScale, kind: str) -> list[float]:
        """One for each of its rows of this kind."""
        count = self.outputs if kind == "outputs" else len(self.among(kind))
        given = len(self.vectors) if op.ids_only and self.vectors is not None else 0
        return [self.scales[op.adapter] if self.scales else op.usual] * (count - given) + [0.0] * given

    def among(self, kind: str) -> Sequence[int]:
        """The tokens that a tensor with this kind of rows has a row for."""
        return self.selected if kind == "selected" else range(len(self.tokens))


Batch: TypeAlias = Sequence[Chunk]
Records: TypeAlias = NDArray[np.uint8]  # A row for each token, of all that the cache keeps for it.


class CacheAccess(Protocol):
    """The cache between steps. A place is a page's number times PAGE_TOKENS, plus a slot within it."""

    record_bytes: int

    def read(self, places: Sequence[int]) -> Records: ...

    def write(self, places: Sequence[int], records: Records) -> None: ...

    def move(self, records: Records, distances: Sequence[int]) -> None:
        """In place, turn each token's keys as if it had stood so many positions later."""


class StateAccess(Protocol):
    """The slots of recurrent state, between steps."""

    count: int
    record_bytes: int

    def read(self, slot: int) -> Records: ...

    def write(self, slot: int, record: Records) -> None: ...


class Windows(NamedTuple):
    """The pages of the layers that hold only their last `length` tokens."""

    length: int
    page_count: int
    cache: CacheAccess


class Backend(Protocol):
    """A graph made ready to run, with a cache of pages."""

    max_tokens: int
    max_outputs: int
    page_count: int
    windows: Windows | None

    @property
    def cache(self) -> CacheAccess: ...

    @property
    def states(self) -> StateAccess | None: ...

    def run(self, batch: Batch) -> NDArray[np.float32]:
        """The rows of its first result, in the batch's order. The next run may overwrite them."""

    def rows_of(self, result: str) -> NDArray[np.float32]:
        """Likewise, those of any of its results in the last run."""

    def close(self) -> None:
        """Free its threads and memory. A second call does nothing."""


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)
