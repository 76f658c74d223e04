"""SentencePiece's unigram model, as in T5: normalize the text, and cut it in the likeliest way."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from puna.formats.metadata import Metadata
from puna.tokenizers.best_path import PathFinder
from puna.tokenizers.character_map import CharacterMap
from puna.tokenizers.scheme import SPACE, Scheme
from puna.tokenizers.trie import Trie
from puna.tokenizers.vocabulary import TokenType, Vocabulary
from puna.tokenizers.words import Symbols, characters

UNKNOWN_PENALTY = 10  # How far an unknown character scores below the worst token.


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
        found = self._finder.backwards(self._normalized(text))[::-1]
        # A run of unknown characters is one token, unless they can be spelled.
        return self._spelled(found if self._has_bytes else _first_of_runs(found, found < 0))

    def _normalized(self, text: str) -> Symbols:
        data = text.encode(errors="surrogateescape")
        if self._map:
            data = self._map.apply(data)
        if self._squeezes:
            data = data.strip(b" ")
        symbols = characters((b" " + data if self.adds_space and data else data).decode(errors="replace"))
        is_space = symbols == ord(" ")
        symbols = np.where(is_space, ord(SPACE), symbols)
        return _first_of_runs(symbols, is_space) if self._squeezes else symbols

    @cached_property
    def _finder(self) -> PathFinder:
        vocabulary = self._vocabulary
        unknown = self._scores[vocabulary.types == TokenType.NORMAL].min(initial=0) - UNKNOWN_PENALTY
        scores = np.where(vocabulary.types == TokenType.USER_DEFINED, 0, self._scores)
        trie = Trie(vocabulary.words, vocabulary.ordinary)
        return PathFinder(trie, np.append(unknown, scores))


def _first_of_runs(items: NDArray[np.int32], marked: NDArray[np.bool]) -> NDArray[np.int32]:
    """Drop each marked item that follows another."""
    kept = ~marked
    kept[1:] |= ~marked[:-1]
    kept[:1] = True
    return items.compress(kept)
