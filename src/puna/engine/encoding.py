"""A request for the final hidden states of some of its tokens."""

import numpy as np

from puna.engine.cache import Cache
from puna.engine.request import Request
from puna.graph.batch import Backend, Chunk
from puna.memory.history import History


class Encoding(Request):
    """Fills `rows` with `result` for the tokens in `span`.

    Under full attention it must be `whole`, which is to run in one chunk and use no stored prefix.
    """

    def __init__(
        self,
        tokens: list[int],
        result: str,
        width: int,
        span: range,
        *,
        whole: bool = False,
        types: list[int] | None = None,
        history: History | None = None,
    ) -> None:
        super().__init__(tokens, len(tokens), history)
        self.rows = np.empty((len(span), width), np.float32)
        self._result, self._span, self._whole, self._types = result, span, whole, types or []

    @property
    def reusable(self) -> int:
        return 0 if self._whole else min(self.wanted, self._span.start)

    @property
    def is_whole(self) -> bool:
        return self._whole

    def begin(self, cache: Cache) -> None:
        cache.follow(self.history, self.tokens, self.reusable)

    def next_chunk(self, most_tokens: int, most_outputs: int, guesses: list[int]) -> Chunk:
        waits = self._whole and self.pending > most_tokens
        chunk = super().next_chunk(0 if waits else most_tokens, most_outputs, guesses)
        start, count = chunk.first_slot, len(chunk.tokens)
        states = range(max(self._span.start - start, 0), min(self._span.stop - start, count))
        return chunk._replace(states=states, types=self._types[start : start + count])

    def receive_states(self, chunk: Chunk, backend: Backend, first_row: int) -> None:
        start, count = chunk.first_slot + chunk.states.start - self._span.start, len(chunk.states)
        self.rows[start : start + count] = backend.rows_of(self._result)[first_row : first_row + count]
        if start + count == len(self._span) and not chunk.outputs:
            self.done = True
