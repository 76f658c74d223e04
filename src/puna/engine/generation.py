"""A request that draws a reply."""

import threading
import time
from collections import deque
from typing import Literal

from puna.engine.request import Request
from puna.sampling.logits import Logits
from puna.sampling.sampler import Sampler
from puna.tokenizers import TextStream

FinishReason = Literal["stop", "length", "cancelled"]


class Generation(Request):
    """`text` is None for a model with no vocabulary."""

    def __init__(
        self,
        prompt: list[int],
        most_tokens: int,
        sampler: Sampler,
        end_tokens: frozenset[int],
        text: TextStream | None,
    ) -> None:
        super().__init__(prompt, wanted=len(prompt) - 1)
        self.sampler, self._most_tokens, self._end_tokens, self._text = sampler, most_tokens, end_tokens, text
        self.pieces: deque[str] = deque()  # Text that the reader has not taken yet.
        self.finish_reason: FinishReason = "cancelled"  # Until it ends in some other way.
        self.first_token_at = self.last_token_at = 0.0
        self._writing = threading.Lock()  # A reader that has cancelled may be on another thread.
        if most_tokens == 0:
            self.finish_reason, self.done = "length", True

    @property
    def reply(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    def receive(self, logits: Logits) -> None:
        drawn = len(self.tokens) - self.prompt_length
        token = self.sampler.sample(logits, self.tokens, drawn)
        with self._writing:
            if self.done:
                return
            self.tokens.append(token)
            self.last_token_at = time.perf_counter()
            self.first_token_at = self.first_token_at or self.last_token_at
            if token in self._end_tokens or self._write(token):
                self.finish_reason, self.done = "stop", True
            elif drawn + 1 == self._most_tokens:
                self.finish_reason, self.done = "length", True

    def flush(self) -> None:
        """Once it is done, give up the text that was held back: part of a character or of a stop string."""
        with self._writing:
            if self._text is not None and (rest := self._text.flush()):
                self.pieces.append(rest)
            self._text = None

    def _write(self, token: int) -> bool:
        """Whether a stop string has come."""
        if self._text is None:
            return False
        if piece := self._text.push(token):
            self.pieces.append(piece)
        return self._text.stopped
