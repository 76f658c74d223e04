"""What a sequence holds in the layers that do not keep every token. A tail cannot be cut back.

So going back means finding an earlier tail by its prefix's digest, and computing again from there.
"""

from collections.abc import Sequence

from puna.graph.batch import Chunk, Records
from puna.memory.history import History


class Tails:
    """This one is for a model that has no such layers."""

    exist = False

    def resumable(self, digests: Sequence[bytes]) -> int:
        """After how many of these pages, at most, a sequence can go on."""
        return len(digests)

    def resume(self, history: History) -> None:
        """Take up the tail that `resumable` found."""

    def grow(self, history: History, guesses: int = 0) -> bool:
        """Make room for its next chunk, if there is any."""
        return True

    def place(self, history: History, chunk: Chunk) -> Chunk:
        """Say in the chunk where its tail is."""
        return chunk

    def standing(self, history: History, chunk: Chunk, right: int) -> int:
        """How many of the chunk's tokens can count as stored, if so many were no wrong guesses."""
        return right

    def publish(self, history: History) -> None:
        """After a step, let others find what has become final."""

    def release(self, history: History) -> None:
        pass

    def size(self, stored: int) -> int:
        """The bytes that `read` gives for a history with so many stored tokens."""
        return 0

    def read(self, history: History) -> Records | None:
        return None

    def write(self, history: History, records: Records) -> None:
        pass
