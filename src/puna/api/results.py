"""What a model's methods return."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

from puna.chat import Delta, Reply, ToolCall
from puna.engine.generation import FinishReason


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The counts and timings of one reply."""

    prompt_tokens: int
    cached_tokens: int  # Those of the prompt's tokens that did not need computing.
    generated_tokens: int
    drafted_tokens: int  # Guessed ahead, by lookup or a draft model.
    accepted_tokens: int  # Those guesses that were right.
    prompt_seconds: float  # From the request's first step to its first token.
    generation_seconds: float  # From its first token to its last.


@dataclass(frozen=True, kw_only=True)
class Logprob:
    """The natural log of a token's probability, as the model gave it before any sampler or constraint."""

    token: int
    text: str  # With U+FFFD for part of a character.
    data: bytes
    logprob: float | None  # None for a prompt's first token.
    alternatives: list["Logprob"]  # The likeliest tokens in its place, best first.


@dataclass(frozen=True, kw_only=True)
class Completion:
    """A reply. `tokens` has every token drawn, so also an end token or those of a stop string."""

    text: str
    tokens: list[int]
    finish_reason: FinishReason
    seed: int  # Pass it as `seed` to get this reply again.
    usage: Usage
    reasoning: str
    tool_calls: list[ToolCall]
    parsed: Any  # The value or Pydantic instance of a JSON reply that came to its end.
    logprobs: list[Logprob] | None
    prompt_logprobs: list[Logprob] | None
    stop_string: str | None = None  # The one that ended the reply, if any did.

    @property
    def message(self) -> dict[str, Any]:
        """The reply in OpenAI's shape, to append to the conversation."""
        return Reply(content=self.text, reasoning=self.reasoning, tool_calls=tuple(self.tool_calls)).message

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True)
class Update:
    """What reply number `index` has gained since its last update. Its final one has the `completion`."""

    index: int
    deltas: list[Delta]
    tokens: list[int]
    logprobs: list[Logprob]
    prompt_logprobs: list[Logprob]  # Only in the first update.
    usage: Usage
    completion: Completion | None


@dataclass(frozen=True, kw_only=True)
class Canvas:
    """A diffused reply after `step` of its `steps`. A place that is still masked is None, and ░ in `text`."""

    step: int
    steps: int
    tokens: list[int | None]
    text: str


@dataclass(frozen=True, kw_only=True)
class Score:
    """The natural log of each token's probability given those before it. The first token has None."""

    tokens: list[int]
    logprobs: list[float | None]

    @property
    def total(self) -> float:
        return math.fsum(each for each in self.logprobs if each is not None)


@dataclass(frozen=True, kw_only=True)
class Ranked:
    """A document with its place among those given. The score is the model's logit: higher is better."""

    index: int
    document: str
    score: float


@dataclass(frozen=True, kw_only=True)
class CacheView:
    """The KV cache at one moment, in pages of `page_tokens` tokens."""

    page_tokens: int
    holders: list[int]  # For each page, how many sequences and replies hold it.
    remembered: int  # Pages that nobody holds, kept in case their prefix comes again.

    @property
    def used(self) -> int:
        return len(self.holders) - self.holders.count(0)

    @property
    def shared(self) -> int:
        return self.used - self.holders.count(1)

    @property
    def free(self) -> int:
        return self.holders.count(0) - self.remembered

    def __str__(self) -> str:
        marks = "".join(".123456789+"[min(count, 10)] for count in self.holders).rstrip(".")
        counts = f"{self.used} used ({self.shared} shared), {self.remembered} remembered, {self.free} free"
        return "\n".join(
            [f"{len(self.holders)} pages of {self.page_tokens} tokens: {counts}", *textwrap.wrap(marks, 64)]
        )
