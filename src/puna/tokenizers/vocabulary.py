"""A file's tokens: their texts and types, and which of them end a reply."""

from collections.abc import Sized
from enum import IntEnum

import numpy as np

from puna.errors import ModelFileError
from puna.formats.metadata import Metadata


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


# A file names one EOS, yet a model may end its turn, its message or its infill with another token.
END_ROLES = ("eot", "eom", "fim_pad", "fim_rep", "fim_sep")
END_TEXTS = frozenset({
    # The end of a document
    "</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>",
    # The end of a turn
    "<|im_end|>", "<|ifm|im_end|>", "<|eot_id|>", "<|eot|>", "<|end|>", "<|return|>", "<|flush|>",
    "<end_of_turn>", "<turn|>", "<end_of_utterance>", "<EOT>", "_<EOT>", "[EOT]", "[e~[",
    # The model waits for a tool
    "<|eom_id|>", "<|call|>", "<|calls|>", "<|tool_response>",
    # An infill has run into padding, the next file or the next repository
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|file_sep|>", "<|plamo:file_separator|>",
    "<|fim_repo|>", "<fim-repo>", "<|repo_name|>", "<reponame>", "<REPO>",
})  # fmt: skip
INFILL_TEXTS = frozenset({
    "<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>", "<|code_prefix|>",
    "<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>", "<|code_suffix|>",
    "<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>", "<|code_middle|>",
})  # fmt: skip
# These end nothing in a vocabulary that has one of the others. There, `<|end|>` parts the messages of
# one reply, and `</s>` is an HTML tag.
OVERRULED_BY = {"<|end|>": ("<|return|>", "<|flush|>"), "</s>": ("<|tool_response>", "<|plamo:eos|>")}


class Vocabulary:
    """Loading is on the way to the first token, so nothing is worked out for each token in advance."""

    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self.texts = metadata.texts("tokenizer.ggml.tokens")
        if not self.texts:
            raise ModelFileError("the vocabulary has no tokens")
        self.types = metadata.integers("tokenizer.ggml.token_type", np.ones(len(self.texts), np.int64))
        self.check_length(self.types, "token types")
        self._ids = dict(zip(self.texts, range(len(self.texts)), strict=True))

        by_role = {token for role in END_ROLES if (token := self.special_id(role)) is not None}
        by_text = {self._ids[text] for text in END_TEXTS if self._ends_replies(text)}
        self.end_tokens = frozenset(by_role | by_text)
        # Some files mark these as ordinary, which would let a user's text end its own turn.
        infill = [self._ids[text] for text in INFILL_TEXTS if text in self._ids]
        self.types[[*by_text, *infill]] = TokenType.CONTROL

    def check_length(self, values: Sized, name: str) -> None:
        if len(values) != len(self.texts):
            raise ModelFileError(f"the vocabulary has {len(self.texts)} tokens but {len(values)} {name}")

    def special_id(self, role: str, default: int | None = None) -> int | None:
        key = f"tokenizer.ggml.{role}_token_id"
        token = self._metadata.integer(key, None)
        if token is None:
            return default if default is not None and default < len(self.texts) else None
        if token in (-1, 2**32 - 1):  # How older converters wrote "none".
            return None
        if not 0 <= token < len(self.texts):
            raise ModelFileError(f"{key} is {token}, but the vocabulary has {len(self.texts)} tokens")
        return token

    def of_type(self, *types: TokenType) -> list[int]:
        tokens: list[int] = np.flatnonzero(np.isin(self.types, types)).tolist()
        return tokens

    def ordinary_ids(self) -> dict[str, int]:
        """The tokens that merging may make, by their text. No control token is among them."""
        ids = self._ids.copy()
        for token in self.of_type(TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED, TokenType.BYTE):
            if ids.get(self.texts[token]) == token:
                del ids[self.texts[token]]
        return ids

    def _ends_replies(self, text: str) -> bool:
        return text in self._ids and not any(other in self._ids for other in OVERRULED_BY.get(text, ()))
