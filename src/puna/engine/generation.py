"""A request that draws a reply."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from puna.engine.drafting import Drafter
from puna.engine.request import Request
from puna.engine.windows import Window
from puna.grammar import Constraint
from puna.jit.isa import InstructionSet
from puna.memory.history import History
from puna.options import GenerationOptions
from puna.sampling.logits import Logits, logprobs
from puna.sampling.sampler import Sampler
from puna.tokenizers import TextStream

FinishReason = Literal["stop", "length", "cancelled", "tool_calls"]
Odds = tuple[float, list[tuple[int, float]]]  # A token's log-probability, and the likeliest tokens' own.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that shapes one reply. Its parts keep state, so it serves only once."""

    options: GenerationOptions
    isa: InstructionSet
    most_tokens: int
    sampler: Sampler
    end_tokens: frozenset[int] = frozenset()
    text: TextStream | None = None  # A model with no vocabulary has none.
    constraint: Constraint | None = None
    drafters: Sequence[Drafter] = ()
    window: Window | None = None
    encoded: int = 0  # How many of the prompt's tokens an encoder reads.


class Generation(Request):
    def __init__(self, prompt: list[int], recipe: Recipe, history: History | None = None) -> None:
        reads_prompt = recipe.options.prompt_logprobs is not None
        super().__init__(prompt, 0 if reads_prompt else len(prompt) - 1, history, recipe.window)
        self.recipe, self._text, self.encoded = recipe, recipe.text, recipe.encoded
        self.pieces: deque[str] = deque()  # Text that the reader has not taken yet.
        self.odds: dict[int, Odds] = {}  # By the token's index.
        self.finish_reason: FinishReason = "cancelled"  # Until it ends in some other way.
        self.first_token_at = self.last_token_at = 0.0
        self._writing = threading.Lock()  # A reader that has cancelled may be on another thread.
        if recipe.most_tokens == 0 and not reads_prompt and history is None:
            self.finish_reason, self.done = "length", True

    @property
    def reply(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    def guess(self, most: int) -> list[int]:
        recipe = self.recipe
        most = min(
            most, recipe.options.draft_max, self.prompt_length + recipe.most_tokens - len(self.tokens) - 1
        )
        for drafter in recipe.drafters if most > 0 else ():
            if guesses := drafter.guess(self.tokens, most):
                return guesses
        return []

    def receive(self, logits: Logits) -> None:
        drawn = self.wanted + 1 - self.prompt_length
        if drawn < 0:
            self._note_odds(logits, self.tokens[self.wanted + 1], self.recipe.options.prompt_logprobs)
        elif drawn < self.recipe.most_tokens:
            self._draw(logits, drawn)
        else:
            self.finish_reason, self.done = "length", True

    def flush(self) -> None:
        """Once it is done, give up the text that was held back: part of a character or of a stop string."""
        with self._writing:
            if self._text is not None and (rest := self._text.flush()):
                self.pieces.append(rest)
            self._text = None

    def _draw(self, logits: Logits, drawn: int) -> None:
        recipe, constraint = self.recipe, self.recipe.constraint
        token = recipe.sampler.sample(logits, self.tokens, drawn, constraint.mask() if constraint else None)
        self._note_odds(logits, token, recipe.options.logprobs)
        stops = any(each([*self.tokens, token], logits.copy()) for each in recipe.options.stopping_criteria)
        self._append(token, stops)

    def _append(self, token: int, stops: bool = False) -> None:
        recipe = self.recipe
        with self._writing:
            if self.done:
                return
            self.tokens.append(token)
            self.last_token_at = time.perf_counter()
            self.first_token_at = self.first_token_at or self.last_token_at
            if token in recipe.end_tokens or self._write(token) or self._completes_constraint(token) or stops:
                self.finish_reason, self.done = "stop", True
            elif len(self.tokens) - self.prompt_length == recipe.most_tokens:
                self.finish_reason, self.done = "length", True

    def _note_odds(self, logits: Logits, token: int, alternatives: int | None) -> None:
        if alternatives is not None:
            self.odds[self.wanted + 1] = logprobs(logits, token, alternatives, self.recipe.isa)

    def _write(self, token: int) -> bool:
        """Whether a stop string has come."""
        if self._text is None:
            return False
        if piece := self._text.push(token):
            self.pieces.append(piece)
        return self._text.stopped

    def _completes_constraint(self, token: int) -> bool:
        if (constraint := self.recipe.constraint) is None:
            return False
        constraint.accept(token)
        return constraint.finished
