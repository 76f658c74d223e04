"""A sequence's passage through the engine."""

import sys

from puna.engine.cache import Cache
from puna.engine.windows import Window
from puna.graph.batch import Backend, Chunk
from puna.memory.history import History, common_length
from puna.sampling.logits import Logits


class Request:
    """It wants the logits of each token from index `wanted` on, and may add tokens as it gets them."""

    def __init__(
        self, tokens: list[int], wanted: int, history: History | None = None, window: Window | None = None
    ) -> None:
        self.tokens, self.wanted, self.prompt_length = tokens, wanted, len(tokens)
        self.history, self._window = history or History(), window
        self._stop = sys.maxsize  # The slot before which the window must slide.
        self._given = len(tokens)  # So many of the tokens have entered the history. A window may drop some.
        self.encoded = 0  # So many of the first tokens go to an encoder, and the rest to its decoder.
        self.cached = 0  # How many of the prompt's tokens were stored already.
        self.repeats = 0  # Right guesses that must pass again, since a recurrent state cannot be cut back.
        self.drafted_tokens = self.accepted_tokens = 0
        self.started: float | None = None
        self.watched = False  # Someone reads each token as it comes.
        # Any thread may set this. The scheduler takes the pages back before its next step.
        self.done = False
        self.error: Exception | None = None

    @property
    def pending(self) -> int:
        return len(self.history.tokens) - self.history.stored

    @property
    def wanted_slot(self) -> int:
        """Once it has begun, where token `wanted` is in its history."""
        return self.wanted - (self._given - len(self.history.tokens))

    @property
    def reusable(self) -> int:
        """How many of the first slots may be served from the prefix index."""
        return 0 if self.encoded else min(self.wanted, self._stop)

    @property
    def is_whole(self) -> bool:
        """Whether its next chunk is under full attention, and so cannot be cut."""
        return self.history.stored < self.encoded

    def receive(self, logits: Logits) -> None:
        """Take the logits that follow token `wanted`. They are valid only during the call."""
        raise NotImplementedError

    def receive_states(self, chunk: Chunk, backend: Backend, first_row: int) -> None:
        """Take the results of a chunk that asked for states. They may come again after an eviction."""
        raise NotImplementedError

    def guess(self, most: int) -> list[int]:
        """Tokens that may well come next. Their logits are computed now, and used if they do."""
        return []

    def fail(self, error: Exception) -> None:
        self.error, self.done = error, True

    def begin(self, cache: Cache) -> None:
        """Make the history hold the prompt. It is called until the request has started."""
        if self._window is not None and self._stop == sys.maxsize:
            # Not from what is stored, which depends on evictions.
            common = common_length(self.history.tokens, self.tokens)
            usable = self._window.usable(self.history.positions(0, common))
            cache.follow(self.history, self.tokens[:usable], self.wanted)
            self._stop = self._window.next_stop(min(usable, self.wanted))
        cache.follow(self.history, self.tokens, self.wanted)

    def catch_up(self) -> None:
        known = self.history.tokens
        known[len(known) :], self._given = self.tokens[self._given :], len(self.tokens)

    def tend(self, cache: Cache) -> None:
        """Called before each step while the request runs."""
        if self.history.stored == self._stop and self._window is not None:
            self._window.slide(cache, self.history)
            self._stop = self._window.next_stop(self.history.stored + 1)

    def next_chunk(self, most_tokens: int, most_outputs: int, guesses: list[int]) -> Chunk:
        history, known = self.history, len(self.history.tokens)
        if history.stored < self.encoded:
            prompt = history.tokens[: self.encoded] if self.encoded <= most_tokens else []
            return Chunk(prompt, range(len(prompt)), 0, history.table.pages, 0)
        start, wanted = history.stored, self.wanted_slot
        end = min(known + len(guesses), start + most_tokens, wanted + most_outputs, self._stop)
        tokens = history.tokens[start:end] + guesses[: max(end - known, 0)]
        positions, outputs = history.positions(start, end), max(end - wanted, 0)
        return Chunk(tokens, positions, start, history.table.pages, outputs, encoded=self.encoded)
