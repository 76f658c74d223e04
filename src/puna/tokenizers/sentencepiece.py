"""SentencePiece's BPE: merge characters into the best-scored tokens, and spell the rest in bytes."""

import re
from typing import ClassVar

import numpy as np

from puna.formats.metadata import Metadata
from puna.tokenizers.merging import WordCache, merge
from puna.tokenizers.scheme import Scheme
from puna.tokenizers.vocabulary import TokenType, Vocabulary

SPACE = "▁"
_BYTES = {f"<0x{byte:02X}>": byte for byte in range(256)}


class SentencePiece(Scheme):
    default_ids: ClassVar = {"unk": 0, "bos": 1, "eos": 2}
    needs_bos = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        self.adds_space = metadata.flag("tokenizer.ggml.add_space_prefix", True)
        texts = vocabulary.texts
        scores = metadata.numbers("tokenizer.ggml.scores", np.zeros(len(texts)))
        vocabulary.check_length(scores, "scores")
        self._ranks: list[float] = (-scores).tolist()
        self._ids = vocabulary.ordinary_ids()

        # Known by their text, since a file need not have token types.
        self._byte_ids = {_BYTES[text]: token for token, text in enumerate(texts) if text in _BYTES}
        self._unknown = vocabulary.of_type(TokenType.UNKNOWN)[:1]
        self._words = _word_pattern(texts)
        self._cache = WordCache()

    def encode(self, text: str) -> list[int]:
        spaced = " " + text if self.adds_space else text
        return self._cache.encode(self._words.findall(spaced.replace(" ", SPACE)), self._encode_word)

    def written(self, piece: bytes) -> str:
        return piece.decode(errors="surrogateescape").replace(" ", SPACE)

    def piece(self, text: str) -> bytes:
        if text in _BYTES:
            return bytes([_BYTES[text]])
        return text.replace(SPACE, " ").encode(errors="surrogateescape")

    def _encode_word(self, word: str) -> list[int]:
        tokens = []
        for part in merge(word, self._rank):
            tokens += [self._ids[part]] if part in self._ids else self._spell(part)
        return tokens

    def _spell(self, character: str) -> list[int]:
        data = character.replace(SPACE, " ").encode(errors="surrogateescape")
        if all(byte in self._byte_ids for byte in data):
            return [self._byte_ids[byte] for byte in data]
        return self._unknown

    def _rank(self, left: str, right: str) -> float | None:
        token = self._ids.get(left + right)
        return None if token is None else self._ranks[token]


def _word_pattern(texts: list[str]) -> re.Pattern[str]:
    """The scheme itself has no words. But a cut that no token can span changes nothing, and lets us cache.

    So cut before each space, unless some token has a space after that same character.
    """
    before_space = {
        text[at - 1] for text in texts if SPACE in text[1:] for at in range(1, len(text)) if text[at] == SPACE
    }
    joiners = re.escape("".join(sorted(before_space | {SPACE})))
    return re.compile(f".[^{SPACE}]*+(?:(?<=[{joiners}]){SPACE}[^{SPACE}]*+)*+", re.DOTALL)
