"""Tokens to train on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.tokenizers import Tokenizer

Weighted = list[tuple[NDArray[np.int32], NDArray[np.float32]]]


@dataclass(frozen=True, eq=False)
class Example:
    tokens: NDArray[np.int32]
    learnt: NDArray[np.bool_]  # Whether predicting each token counts.

    @classmethod
    def of(cls, tokens: Sequence[int], learnt: Sequence[bool]) -> "Example":
        return cls(np.array(tokens, np.int32), np.array(learnt, np.bool_))


@dataclass(frozen=True)
class Dataset:
    training: list[Example]
    held_out: list[Example]

    @property
    def longest(self) -> int:
        return max(len(each.tokens) for each in self.training + self.held_out)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        examples = self.training + self.held_out
        return {
            "tokens": np.concatenate([each.tokens for each in examples]),
            "learnt": np.concatenate([each.learnt for each in examples]),
            "lengths": np.array([len(each.tokens) for each in examples]),
            "training_count": np.array(len(self.training)),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> "Dataset":
        starts, count = np.cumsum(arrays["lengths"])[:-1], int(arrays["training_count"])
        examples = list(map(Example, np.split(arrays["tokens"], starts), np.split(arrays["learnt"], starts)))
        return cls(examples[:count], examples[count:])


def weighted(examples: Sequence[Example]) -> Weighted:
    """With these weights, a sum of losses is the mean over the tokens that are learnt."""
    share = np.float32(1 / sum(int(each.learnt.sum()) for each in examples))
    return [(each.tokens, each.learnt * share) for each in examples]


def windows(text: str, tokenizer: Tokenizer, context: int, *, closed: bool) -> Iterator[Example]:
    """Each starts with the last token of the one before, so that none goes unpredicted."""
    tokens = tokenizer.encode_mixed(text, lambda start, end: False, add_bos=False)
    if closed and tokenizer.eos is not None:
        tokens.append(tokenizer.eos)
    opening = tokenizer.encode("", add_bos=True)
    room = context - len(opening)
    for start in range(0, len(tokens) - 1, room - 1):
        window = opening + tokens[start : start + room]
        given = len(opening) + 1 if start else 1
        yield Example.of(window, [at >= given for at in range(len(window))])
