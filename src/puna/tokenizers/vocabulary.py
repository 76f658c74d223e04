"""A file's tokens: their texts and types."""

from collections.abc import Sized
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from puna.errors import ModelFileError
from puna.formats.metadata import Metadata
from puna.tokenizers.special import control_by_text
from puna.tokenizers.words import Words


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Vocabulary:
    """Loading is on the way to the first token, so nothing is worked out for each token in advance."""

    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self.texts = metadata.texts("tokenizer.ggml.tokens")
        if not self.texts:
            raise ModelFileError("the vocabulary has no tokens")
        self.types = metadata.integers("tokenizer.ggml.token_type", np.ones(len(self.texts), np.int64))
        self._check_length(self.types, "token types")
        self.ids = dict(zip(self.texts, range(len(self.texts)), strict=True))
        self.types[control_by_text(self.ids)] = TokenType.CONTROL

    def of_type(self, *types: TokenType) -> list[int]:
        tokens: list[int] = np.flatnonzero(np.isin(self.types, types)).tolist()
        return tokens

    @cached_property
    def ordinary(self) -> NDArray[np.bool]:
        """Which tokens plain text may become. No control token is among them."""
        mask = ~np.isin(self.types, (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED, TokenType.BYTE))
        if len(self.ids) < len(self.texts):  # Of tokens with one text, only the last counts.
            mask &= np.isin(np.arange(len(mask)), list(self.ids.values()))
        return mask

    @cached_property
    def words(self) -> Words:
        return Words.of_texts(self.texts)

    def scores(self) -> NDArray[np.float64]:
        scores = self._metadata.numbers("tokenizer.ggml.scores", np.zeros(len(self.texts)))
        self._check_length(scores, "scores")
        return scores

    def merges(self) -> list[str]:
        merges = self._metadata.texts("tokenizer.ggml.merges", None)
        if merges is None:
            raise ModelFileError("the BPE vocabulary has no merges (tokenizer.ggml.merges)")
        if malformed := [pair for pair in merges if " " not in pair]:
            raise ModelFileError(f"the BPE merge {malformed[0][:40]!r} is not two tokens and a space")
        return merges

    def _check_length(self, values: Sized, name: str) -> None:
        if len(values) != len(self.texts):
            raise ModelFileError(f"the vocabulary has {len(self.texts)} tokens but {len(values)} {name}")
