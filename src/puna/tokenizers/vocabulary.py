"""A file's tokens: their texts and types."""

from collections.abc import Sized
from enum import IntEnum

import numpy as np

from puna.errors import ModelFileError
from puna.formats.metadata import Metadata
from puna.tokenizers.special import control_by_text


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
        self.texts = metadata.texts("tokenizer.ggml.tokens")
        if not self.texts:
            raise ModelFileError("the vocabulary has no tokens")
        self.types = metadata.integers("tokenizer.ggml.token_type", np.ones(len(self.texts), np.int64))
        self.check_length(self.types, "token types")
        self.ids = dict(zip(self.texts, range(len(self.texts)), strict=True))
        self.types[control_by_text(self.ids)] = TokenType.CONTROL

    def check_length(self, values: Sized, name: str) -> None:
        if len(values) != len(self.texts):
            raise ModelFileError(f"the vocabulary has {len(self.texts)} tokens but {len(values)} {name}")

    def of_type(self, *types: TokenType) -> list[int]:
        tokens: list[int] = np.flatnonzero(np.isin(self.types, types)).tolist()
        return tokens

    def ordinary_ids(self) -> dict[str, int]:
        """The tokens that merging may make, by their text. No control token is among them."""
        ids = self.ids.copy()
        for token in self.of_type(TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED, TokenType.BYTE):
            if ids.get(self.texts[token]) == token:
                del ids[self.texts[token]]
        return ids
