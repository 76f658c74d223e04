"""Models that guess a reply's next tokens. A guess changes how soon the reply comes, and nothing else."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["LlamaDraftModel", "LlamaPromptLookupDecoding"]


class LlamaDraftModel(ABC):
    @abstractmethod
    def __call__(self, input_ids: NDArray[np.intc], /, **kwargs: Any) -> NDArray[np.intc]:
        """The tokens that may well follow these."""


class LlamaPromptLookupDecoding(LlamaDraftModel):
    """Guesses that the last tokens go on as they did where they first occurred."""

    def __init__(self, max_ngram_size: int = 2, num_pred_tokens: int = 10) -> None:
        self.max_ngram_size, self.num_pred_tokens = max_ngram_size, num_pred_tokens

    def __call__(self, input_ids: NDArray[np.intc], /, **kwargs: Any) -> NDArray[np.intc]:
        return self.find_candidate_pred_tokens(input_ids, self.max_ngram_size, self.num_pred_tokens)

    @staticmethod
    def find_candidate_pred_tokens(
        input_ids: NDArray[np.intc], max_ngram_size: int, num_pred_tokens: int
    ) -> NDArray[np.intc]:
        # The places that follow a copy of the last tokens. Each round demands one more of those.
        places, start = np.arange(len(input_ids)), len(input_ids)
        for back in range(1, min(max_ngram_size + 1, len(input_ids))):
            places = places[(places >= back) & (input_ids[places - back] == input_ids[-back])]
            start = int(places[0]) if places.size else start
        return input_ids[start : start + num_pred_tokens]
