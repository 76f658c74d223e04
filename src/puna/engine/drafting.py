"""Guessing a reply's next tokens. A guess changes how soon the reply comes, and never what it says."""

import math
import weakref
from bisect import bisect_right
from typing import Protocol

from puna.engine.engine import Engine
from puna.engine.request import Request
from puna.jit.isa import InstructionSet
from puna.memory.history import History
from puna.sampling.logits import Logits, logprobs

# How often the next token is taken to follow as it did before, by how many tokens have done so.
FIRST_ODDS = {2: 0.3, 3: 0.4, 4: 0.5, 6: 0.65, 8: 0.8, 12: 0.88, 16: 0.95}
MATCH_LENGTHS = list(FIRST_ODDS)
FIRST_WEIGHT, MOST_WEIGHT = 4, 24  # The odds so far count as so many predictions.
WORTHWHILE = 0.4  # A guess costs up to this share of a step, and saves one step if it is right.
LONGEST_PAUSE = 32
DOUBTS_IN_A_FAILURE = 4  # A good draft model is often unsure, and that wastes less than a wrong guess.


class Drafter(Protocol):
    def guess(self, tokens: list[int], most: int) -> list[int]:
        """`tokens` are the prompt and the reply so far."""


class Lookup:
    """Guesses that the last tokens will go on as they did before.

    It checks each prediction against the reply, even those that it did not offer. So it learns for
    free what a match is worth in this text, and stops offering guesses that keep failing.
    """

    def __init__(self) -> None:
        self._text = ""  # A character for each token, since nothing in Python searches faster.
        self._odds, self._weights = list(FIRST_ODDS.values()), [FIRST_WEIGHT] * len(FIRST_ODDS)
        self._source = self._matched = 0  # Where the prediction was read from, and after how long a match.

    def guess(self, tokens: list[int], most: int) -> list[int]:
        self._learn(tokens)
        self._match()
        guesses, odds = list[int](), 1.0
        for token in tokens[self._source : self._source + most] if self._matched else ():
            odds *= self._odds[_level(self._matched + len(guesses))]
            if odds < WORTHWHILE:
                break
            guesses.append(token)
        return guesses

    def _learn(self, tokens: list[int]) -> None:
        new = tokens[len(self._text) :]
        self._text += "".join(map(chr, new))
        for index, token in enumerate(new if self._matched else ()):
            level, right = _level(self._matched + index), token == tokens[self._source + index]
            self._weights[level] = min(self._weights[level] + 1, MOST_WEIGHT)
            self._odds[level] += (right - self._odds[level]) / self._weights[level]
            if not right:
                break

    def _match(self) -> None:
        text, self._matched = self._text, 0
        for length in MATCH_LENGTHS:
            if (start := text.rfind(text[-length:], 0, len(text) - 1)) < 0:
                break
            self._source, self._matched = start + length, length


def _level(matched: int) -> int:
    return bisect_right(MATCH_LENGTHS, matched) - 1


class DraftModel:
    """Asks a smaller model, for as long as that is sure enough. Failures in a row double a pause."""

    def __init__(
        self, engine: Engine, isa: InstructionSet, context: int, vocabulary: int, least: float
    ) -> None:
        self._engine, self._isa, self._least = engine, isa, least
        self._context, self._vocabulary = context, vocabulary
        self._history = History(kept=True)
        weakref.finalize(self, setattr, self._history, "kept", False)
        self._guesses: list[int] = []
        self._asked_at = self._resume_at = self._pause = self._doubts = 0

    def guess(self, tokens: list[int], most: int) -> list[int]:
        if self._guesses:
            self._judge(len(tokens), right=tokens[self._asked_at : self._asked_at + 1] == self._guesses[:1])
        most = min(most, self._context - len(tokens))
        if most > 0 and len(tokens) >= self._resume_at and max(tokens) < self._vocabulary:
            self._engine.run(draft := _Draft(tokens.copy(), self._history, most, self._least, self._isa))
            self._asked_at = len(tokens)
            # Either model may pad its vocabulary further than the other.
            self._guesses = [token for token in draft.tokens[len(tokens) :] if token < self._vocabulary]
            self._doubts = 0 if self._guesses else self._doubts + 1
            if self._doubts >= DOUBTS_IN_A_FAILURE:
                self._judge(len(tokens) + 1, right=False)
        return self._guesses

    def _judge(self, length: int, right: bool) -> None:
        self._pause = 0 if right else min(2 * self._pause + 1, LONGEST_PAUSE)
        self._guesses, self._resume_at, self._doubts = [], length + self._pause, 0


class _Draft(Request):
    def __init__(
        self, tokens: list[int], history: History, most: int, least: float, isa: InstructionSet
    ) -> None:
        super().__init__(tokens, len(tokens) - 1, history)
        self._end, self._least, self._isa = len(tokens) + most, least, isa

    def receive(self, logits: Logits) -> None:
        _, [(token, logprob)] = logprobs(logits, 0, 1, self._isa)
        sure = math.exp(logprob) >= self._least
        self.tokens += [token] * sure
        self.done = not sure or len(self.tokens) == self._end
