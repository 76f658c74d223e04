"""A request that adds to a history exactly what a program says, and reports all that it asks for."""

import numpy as np
from numpy.typing import NDArray

from puna.engine.cache import Cache
from puna.engine.encoding import Encoding
from puna.graph.batch import Chunk
from puna.memory.history import History
from puna.sampling.logits import Logits


class Feeding(Encoding):
    """Makes the history hold `tokens`. Every array and list that it takes is about the last of them.

    It fills `logits`, and `rows` with so many `states`, which are none or at least as many.
    """

    def __init__(
        self,
        history: History,
        tokens: list[int],
        logits: Logits,
        width: int,
        states: int,
        positions: list[int],
        vectors: NDArray[np.float32] | None,
    ) -> None:
        super().__init__(tokens, "states", width, range(len(tokens) - states, len(tokens)), history=history)
        self.logits, self._positions, self._vectors = logits, positions, vectors
        self.wanted = len(tokens) - len(logits)
        self._first_given = len(tokens) - max(len(positions), 0 if vectors is None else len(vectors))

    def begin(self, cache: Cache) -> None:
        history, first = self.history, self._first_given
        if first == len(self.tokens):
            super().begin(cache)
            return
        cache.follow(history, self.tokens[:first], self.reusable)
        positions = history.positions(0, len(self.tokens) - len(self._positions)) + self._positions
        if self._vectors is not None or positions != history.positions(0, len(positions)):
            # These keys will not follow from the tokens, so they must be neither shared nor dropped.
            history.edited_from, history.placed = history.unedited, positions
        history.tokens = self.tokens.copy()

    def tend(self, cache: Cache) -> None:
        if not self.pending:
            self.done = True

    def next_chunk(self, most_tokens: int, most_outputs: int, guesses: list[int]) -> Chunk:
        chunk = super().next_chunk(most_tokens, most_outputs, guesses)
        if self._vectors is None:
            return chunk
        start = chunk.first_slot - (len(self.tokens) - len(self._vectors))
        return chunk._replace(vectors=self._vectors[max(start, 0) : max(start + len(chunk.tokens), 0)])

    def receive(self, logits: Logits) -> None:
        self.logits[self.wanted - len(self.tokens)] = logits
        if self.wanted == len(self.tokens) - 1:
            self.done = True
