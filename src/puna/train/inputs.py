"""Examples, checked and laid end to end in the arrays that kernels read."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError
from puna.kernels.tasks import rounded_up
from puna.kernels.training.tiles import SIDE
from puna.train.recording import ONE_ROW, RowCount, count_of

# Tokens, and for each the weight of the loss for predicting it. Nothing predicts the first.
Example: TypeAlias = tuple[Sequence[int] | NDArray[Any], Sequence[float] | NDArray[Any]]

PASS_TOKENS = 256  # Short examples share a pass, which spreads the cost of unpacking the weights.
OUTPUT_ROWS = 64  # A row of logits is large, so only these many exist at a time.


class Text(NamedTuple):
    """The tokens that a model reads, and for each the next one with its weight."""

    tokens: NDArray[Any]
    targets: NDArray[Any]
    weights: NDArray[np.float32]


class Inputs:
    def __init__(self, longest: int, vocabulary_size: int) -> None:
        self._longest, self._vocabulary_size = longest, vocabulary_size
        self.capacity = rounded_up(max(longest - 1, PASS_TOKENS), SIDE)
        self.rows = {
            "tokens": RowCount(count_of(0), self.capacity),
            "selected": RowCount(count_of(0), self.capacity),
            "outputs": RowCount(count_of(0), OUTPUT_ROWS),
            "constant": ONE_ROW,
        }
        arrays = np.zeros((6, self.capacity), np.int32)
        # `selected` lists the tokens that have a loss, and `places` has each token's place in it, or -1.
        self.tokens, self.positions, self.ends, self.selected, self.places, self.zeros = arrays
        self.ids = {"tokens": self.tokens, "positions": self.positions, "types": self.zeros}

    def passes(self, examples: Iterable[Example]) -> Iterator[Text]:
        """Fill the arrays for each pass in turn, and yield its selected rows. All is checked first."""
        texts = [text for example in examples if (text := self._checked(example)).tokens.size]
        waiting: list[Text] = []
        for text in texts:
            if waiting and sum(each.tokens.size for each in (*waiting, text)) > PASS_TOKENS:
                yield self._fill(waiting)
                waiting = []
            waiting.append(text)
        if waiting:
            yield self._fill(waiting)

    def _checked(self, example: Example) -> Text:
        try:
            given_tokens, given_weights = example
            tokens, weights = np.asarray(given_tokens), np.asarray(given_weights, np.float32)
        except (TypeError, ValueError):
            raise InputError(f"an example must be (tokens, weights), not {reprlib.repr(example)}") from None
        if tokens.ndim != 1 or weights.ndim != 1:
            raise InputError(f"an example's tokens and weights must be lists, not {reprlib.repr(example)}")
        if tokens.size != weights.size:
            raise InputError(f"an example has {tokens.size} tokens, but {weights.size} weights")
        if tokens.size > self._longest:
            raise InputError(f"an example has {tokens.size} tokens, but the context is {self._longest}")
        is_known = (tokens >= 0) & (tokens < self._vocabulary_size) if tokens.dtype.kind in "iu" else False
        if tokens.size and not np.all(is_known):
            raise InputError(
                f"an example's tokens must be whole numbers from 0 to {self._vocabulary_size - 1}"
            )
        if not np.isfinite(weights).all():
            raise InputError("an example's weights must be finite")
        last = np.flatnonzero(weights).max(initial=0)  # What follows the last loss changes nothing.
        return Text(tokens[:last], tokens[1 : last + 1], weights[1 : last + 1])

    def _fill(self, texts: Sequence[Text]) -> Text:
        tokens, targets, weights = map(np.concatenate, zip(*texts, strict=True))
        lengths, selected = [text.tokens.size for text in texts], np.flatnonzero(weights)
        self.rows["tokens"].now[0], self.rows["selected"].now[0] = tokens.size, selected.size
        self.tokens[: tokens.size] = tokens
        self.positions[: tokens.size] = np.concatenate([np.arange(length) for length in lengths])
        self.ends[: tokens.size] = np.repeat(np.cumsum(lengths), lengths)
        self.selected[: selected.size] = selected
        self.places[:] = -1
        self.places[selected] = np.arange(selected.size)
        return Text(tokens[selected], targets[selected], weights[selected])
