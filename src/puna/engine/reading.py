"""A request that only reads its tokens."""

from collections.abc import Callable

from puna.engine.request import Request
from puna.sampling.logits import Logits


class Reading(Request):
    """Calls `read(index, logits)` with the logits that follow each token."""

    def __init__(self, tokens: list[int], read: Callable[[int, Logits], None]) -> None:
        super().__init__(tokens, wanted=0)
        self._read = read

    def receive(self, logits: Logits) -> None:
        self._read(self.wanted, logits)
        if self.wanted == len(self.tokens) - 1:
            self.done = True
