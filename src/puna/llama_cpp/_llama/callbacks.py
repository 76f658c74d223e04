"""A program's own functions of the tokens so far and the logits that follow them."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "LogitsProcessor",
    "LogitsProcessorList",
    "MinTokensLogitsProcessor",
    "StoppingCriteria",
    "StoppingCriteriaList",
]

LogitsProcessor = Callable[[NDArray[np.intc], NDArray[np.single]], NDArray[np.single]]
StoppingCriteria = Callable[[NDArray[np.intc], NDArray[np.single]], bool]


class LogitsProcessorList(list[LogitsProcessor]):
    def __call__(self, input_ids: NDArray[np.intc], scores: NDArray[np.single]) -> NDArray[np.single]:
        return reduce(lambda so_far, processor: processor(input_ids, so_far), self, scores)


class StoppingCriteriaList(list[StoppingCriteria]):
    def __call__(self, input_ids: NDArray[np.intc], logits: NDArray[np.single]) -> bool:
        """Each one is asked, since it may be counting."""
        return sum(bool(criterion(input_ids, logits)) for criterion in self) > 0


class MinTokensLogitsProcessor:
    """Bans the end token until the reply has so many tokens. It serves one reply."""

    def __init__(self, min_tokens: int, token_eos: int) -> None:
        self.min_tokens, self.token_eos = min_tokens, token_eos
        self.prompt_tokens: int | None = None

    def __call__(self, input_ids: NDArray[np.intc], scores: NDArray[np.single]) -> NDArray[np.single]:
        self.prompt_tokens = self.prompt_tokens or len(input_ids)
        if len(input_ids) < self.prompt_tokens + self.min_tokens:
            scores[self.token_eos] = -np.inf
        return scores
