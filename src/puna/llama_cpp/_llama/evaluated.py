"""The tokens that a `Llama` has read, and their logits."""

import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from puna.api import Sequence
from puna.api.feeding import Feed, feed
from puna.engine.request import Request
from puna.errors import InputError, StateError
from puna.llama_cpp._calls.handles import ContextHandle, Outputs
from puna.llama_cpp._llama.state import LlamaState
from puna.memory.history import common_length

Rows = NDArray[np.float32]


class Evaluated:
    """The first `count` of `ids`. Sequence 0 and the logits catch up with them when they are needed.

    Hold `lock` to use it, or to run the model: a step calls back into it.
    """

    def __init__(self, context: ContextHandle, n_batch: int, logits_all: bool) -> None:
        self.lock = threading.RLock()
        self.ids, self.count = np.zeros(context.n_ctx, np.intc), 0
        self.writer: object = None  # The reply whose tokens these are. Any other goes on unrecorded.
        self.reply: Request | None = None  # The one that may still be running on sequence 0.
        self.unread: set[Callable[[], None]] = set()  # Each pauses a stream whose reader is away.
        self.logits_all = logits_all
        self._context, self._least_rows = context, n_batch
        self._width = context.source.prompts.vocabulary_size
        self._rows, self._filled = self._blank(0), 0  # With `logits_all`, so many first rows are known.
        self._outputs, self._outputs_at = context.outputs, 0

    @property
    def tokens(self) -> list[int]:
        return list(self.ids[: self.count].tolist())

    def sequence(self) -> Sequence:
        sequence = self._context.sequence(0)
        if self.reply is not None and not self.reply.done:
            sequence.clear()  # Its reply goes on apart. The pages that it has filled are found by prefix.
        self.reply = None
        for pause in self.unread.copy():
            pause()
        return sequence

    def rewind(self, count: int) -> None:
        if not 0 <= count <= len(self.ids):
            raise InputError(f"n_tokens must be from 0 to {len(self.ids)}, not {count}")
        self.count, self._filled, self.writer = int(count), min(self._filled, count), None

    def hand_to(self, writer: object, tokens: list[int]) -> None:
        """Keep what it shares with the start of this writer's tokens."""
        self.rewind(common_length(self.tokens, tokens))
        self.writer = writer

    def read(self, new: list[int]) -> None:
        self.catch_up(new, len(new) if self.logits_all else min(len(new), 1))

    def catch_up(self, new: list[int], rows: int) -> None:
        """Make the sequence hold exactly its tokens and then `new`, and record the logits of so many."""
        sequence = self.sequence()
        keep = min(len(sequence), self.count)
        inputs = [*self.ids[keep : self.count].tolist(), *new]
        if keep or inputs:
            [fed] = feed(Feed(sequence, inputs, keep=keep, logits=rows))
            self.record(new, fed.logits)
        else:
            sequence.clear()

    def record(self, new: list[int], rows: Rows) -> None:
        """Add tokens that the model has read. `rows` are the logits of the last ones."""
        end = self.count + len(new)
        self.ids[self.count : end], self.count = new, end
        if not len(rows):
            return
        indices = list(range(max(len(new) - len(rows), 0), max(len(new), len(rows))))
        self._context.outputs = self._outputs = Outputs(rows, indices)
        self._outputs_at = end
        if self.logits_all and end - len(rows) <= self._filled:
            self._grown()[end - len(rows) : end] = rows
            self._filled = end

    def last_logits(self) -> Rows:
        if not len(self._last_row()):
            self.catch_up([], 1)
        return np.asarray(self._last_row()[0])

    def scores(self) -> Rows:
        """A row for each token, and then zeros. Without `logits_all`, only the last token's is filled."""
        if self.logits_all:
            if self._filled < self.count:
                self.catch_up([], self.count - self._filled)
            return self._grown()
        rows = self._blank(max(self.count, self._least_rows))
        if self.count:
            rows[self.count - 1] = self.last_logits()
        return rows

    def save(self, seed: int) -> LlamaState:
        self.catch_up([], 0)
        data, ids = self.sequence().to_bytes(), self.ids[: self.count].copy()
        scores = self._rows[: self.count] if self._filled == self.count else self._last_row()
        return LlamaState(ids, scores.copy(), self.count, data, len(data), seed)

    def load(self, state: LlamaState) -> None:
        """If the state is refused, nothing changes."""
        (loaded := self._context.model.sequence()).load(state.llama_state)
        ids, scores = np.asarray(state.input_ids)[: state.n_tokens], np.array(state.scores, np.float32)
        fits = scores.shape[1:] == (self._width,) and len(scores) <= len(ids) == state.n_tokens <= len(loaded)
        if not fits:
            raise StateError("the state is damaged: its n_tokens, input_ids and scores do not agree")
        self._context.sequences[0], self._context.outputs, self.reply = loaded, Outputs(), None
        self.rewind(0)
        self.record(ids.tolist(), scores)

    def _last_row(self) -> Rows:
        """No row if it is not known. Outputs that a low-level call has left count as the latest."""
        outputs = self._context.outputs
        if outputs.logits is None or (outputs is self._outputs and self._outputs_at != self.count):
            return self._blank(0)
        return outputs.logits[-1:]

    def _grown(self) -> Rows:
        if len(self._rows) < max(self.count, 1):
            rows = self._blank(min(max(2 * self.count, self._least_rows), len(self.ids)))
            rows[: self._filled] = self._rows[: self._filled]
            self._rows = rows
        return self._rows

    def _blank(self, count: int) -> Rows:
        return np.zeros((count, self._width), np.float32)
