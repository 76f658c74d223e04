"""A request that acts on a history between two steps."""

from collections.abc import Callable

from puna.engine.cache import Cache
from puna.engine.request import Request
from puna.errors import CancelledError
from puna.memory.history import History


class Errand(Request):
    """Makes the history hold `tokens`, computes any that it has not stored, and then calls `act`."""

    def __init__(self, history: History, tokens: list[int], act: Callable[[Cache], object]) -> None:
        super().__init__(tokens, wanted=len(tokens), history=history)
        self._act = act

    def tend(self, cache: Cache) -> None:
        if not self.pending:
            self.error = CancelledError("the work on the sequence was interrupted")  # It must not run twice.
            try:
                self._act(cache)
                self.error = None
            finally:
                self.done = True
