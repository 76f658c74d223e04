"""What a model's methods return."""

import math
from dataclasses import dataclass

from puna.engine.generation import FinishReason


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The counts and timings of one reply."""

    prompt_tokens: int
    cached_tokens: int  # Those of the prompt's tokens that did not need computing.
    generated_tokens: int
    prompt_seconds: float  # From the request's first step to its first token.
    generation_seconds: float  # From its first token to its last.


@dataclass(frozen=True, kw_only=True)
class Completion:
    """A reply. `tokens` has every token drawn, so also an end token or those of a stop string."""

    text: str
    tokens: list[int]
    finish_reason: FinishReason
    seed: int  # Pass it as `seed` to get this reply again.
    usage: Usage

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True)
class Score:
    """The natural log of each token's probability given those before it. The first token has None."""

    tokens: list[int]
    logprobs: list[float | None]

    @property
    def total(self) -> float:
        return math.fsum(each for each in self.logprobs if each is not None)
