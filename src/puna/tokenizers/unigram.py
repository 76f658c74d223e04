"""SentencePiece's unigram model, as in T5: normalize the text, and cut it in the likeliest way."""

import re
from functools import cached_property
from typing import ClassVar

import numpy as np

from puna.formats.metadata import Metadata
from puna.tokenizers.best_path import PathFinder
from puna.tokenizers.character_map import CharacterMap
from puna.tokenizers.scheme import SPACE, Scheme
from puna.tokenizers.trie import Trie
from puna.tokenizers.vocabulary import TokenType, Vocabulary
from puna.tokenizers.words import characters

UNKNOWN_PENALTY = 10  # How far an unknown character scores below the worst token.
_SPACES = re.compile(b"  +")


class Unigram(Scheme):
    default_ids: ClassVar = {"pad": 0, "eos": 1, "unk": 2}
    needs_eos = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        super().__init__(metadata, vocabulary)
        self._squeezes = metadata.flag("tokenizer.ggml.remove_extra_whitespaces", False)
        self.adds_space = metadata.flag("tokenizer.ggml.add_space_prefix", self._squeezes)
        rules = metadata.integers("tokenizer.ggml.precompiled_charsmap", np.zeros(0)).astype(np.uint8)
        self._map = CharacterMap(rules.tobytes()) if len(rules) else None
        self._scores = vocabulary.scores()

    def encode(self, text: str) -> list[int]:
        found = self._finder.backwards(characters(self._normalized(text)))[::-1]
        if not self._has_bytes:
            # A run of unknown characters is one token.
            kept = found >= 0
            kept[1:] |= found[:-1] >= 0
            kept[:1] = True
            found = found.compress(kept)
        return self._spelled(found)

    def _normalized(self, text: str) -> str:
        data = text.encode(errors="surrogateescape")
        if self._map:
            data = self._map.apply(data)
        if self._squeezes:
            data = _SPACES.sub(b" ", data).strip(b" ")
        if self.adds_space and data:
            data = b" " + data
        return data.decode(errors="replace").replace(" ", SPACE)

    @cached_property
    def _finder(self) -> PathFinder:
        vocabulary = self._vocabulary
        unknown = self._scores[vocabulary.types == TokenType.NORMAL].min(initial=0) - UNKNOWN_PENALTY
        scores = np.where(vocabulary.types == TokenType.USER_DEFINED, 0, self._scores)
        trie = Trie(vocabulary.words, vocabulary.ordinary)
        return PathFinder(trie, np.append(unknown, scores))
