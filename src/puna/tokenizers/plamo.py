"""PLaMo-2's unigram model: no normalization, scores as integers, and bytes for what no token covers."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from puna.formats.metadata import Metadata
from puna.tokenizers.best_path import PathFinder
from puna.tokenizers.scheme import Scheme
from puna.tokenizers.trie import Trie
from puna.tokenizers.vocabulary import Vocabulary
from puna.tokenizers.words import Words, characters

SCORE_SCALE = 10_000
UNKNOWN_SCORE = -1000


class Plamo(Scheme):
    """It searches from the end of a text, which decides ties. So text and tokens are reversed here."""

    space = " "
    default_ids: ClassVar = {"unk": 0, "bos": 1, "eos": 2, "pad": 3}

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        super().__init__(metadata, vocabulary)
        self._scores = vocabulary.scores()

    def encode(self, text: str) -> list[int]:
        return self._spelled(self._finder.backwards(characters(text[::-1])))

    @cached_property
    def _finder(self) -> PathFinder:
        tokens = Words.of_texts([text[::-1] for text in self._vocabulary.texts])
        scores = np.round(np.append(UNKNOWN_SCORE, self._scores) * SCORE_SCALE)
        return PathFinder(Trie(tokens, self._vocabulary.ordinary & np.isfinite(self._scores)), scores)
