"""Requests that pass a whole text through a model under full attention, as often as they need."""

from puna.engine.cache import Cache
from puna.engine.request import Request
from puna.graph.batch import Chunk
from puna.sampling.logits import Logits


class Passes(Request):
    """No pass stores anything. `receive` gets all its rows at once, which are at most `most_rows`."""

    most_rows: int

    def wants(self) -> tuple[list[int], list[int]]:
        """The text, whose length never changes, and the rows of its logits that are still needed."""
        raise NotImplementedError

    @property
    def reusable(self) -> int:
        return 0

    @property
    def is_whole(self) -> bool:
        return True

    def begin(self, cache: Cache) -> None:
        cache.follow(self.history, self.wants()[0], 0)

    def catch_up(self) -> None:
        """The history only holds the pages."""

    def next_chunk(self, most_tokens: int, most_outputs: int, guesses: list[int]) -> Chunk:
        text, rows = self.wants()
        rows = rows[: self.most_rows]
        if len(text) > most_tokens or len(rows) > most_outputs:
            return Chunk([], [], 0, [], 0)
        return Chunk(text, range(len(text)), 0, self.history.table.pages, len(rows), picked=rows)


class WholeReading(Passes):
    """Fills `rows` with the logits of each token."""

    def __init__(self, tokens: list[int], rows: Logits, most_rows: int) -> None:
        super().__init__(tokens, wanted=0)
        self.most_rows, self._rows, self._read = most_rows, rows, 0

    def wants(self) -> tuple[list[int], list[int]]:
        return self.tokens, list(range(self._read, len(self.tokens)))

    def receive(self, logits: Logits) -> None:
        end = self._read + len(logits)
        self._rows[self._read : end] = logits
        if end == len(self.tokens):
            self.done = True
        else:
            self._read = end
