"""A sequence's passage through the engine."""

from abc import ABC, abstractmethod

from puna.graph.batch import Chunk
from puna.memory.pages import PageTable
from puna.sampling.logits import Logits


class Request(ABC):
    """It wants the logits of each token from index `wanted` on, and may add tokens as it gets them."""

    def __init__(self, tokens: list[int], wanted: int) -> None:
        self.tokens, self.wanted, self.prompt_length = tokens, wanted, len(tokens)
        self.table = PageTable()
        self.stored = 0  # Tokens whose keys and values are in the table's pages.
        self.cached = 0  # How many of the prompt's were there already.
        self.started: float | None = None
        # Any thread may set this. The scheduler takes the pages back before its next step.
        self.done = False
        self.error: Exception | None = None

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.stored

    @abstractmethod
    def receive(self, logits: Logits) -> None:
        """Take the logits that follow token `wanted`. They are valid only during the call."""

    def fail(self, error: Exception) -> None:
        self.error, self.done = error, True

    def next_chunk(self, most_tokens: int, most_outputs: int) -> Chunk:
        start = self.stored
        end = min(len(self.tokens), start + most_tokens, self.wanted + most_outputs)
        return Chunk(
            self.tokens[start:end], range(start, end), start, self.table.pages, max(end - self.wanted, 0)
        )
