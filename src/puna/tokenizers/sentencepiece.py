"""SentencePiece's BPE: merge characters into the best-scored tokens, and spell the rest in bytes."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from puna.formats.metadata import Metadata
from puna.tokenizers.merging import Merger
from puna.tokenizers.scheme import SPACE, Scheme
from puna.tokenizers.vocabulary import Vocabulary
from puna.tokenizers.words import Symbols, Words, characters

PAIR_HASHES = 2**20


class SentencePiece(Scheme):
    default_ids: ClassVar = {"unk": 0, "bos": 1, "eos": 2}
    needs_bos = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        super().__init__(metadata, vocabulary)
        self.adds_space = metadata.flag("tokenizer.ggml.add_space_prefix", True)
        self._merger = Merger(vocabulary, vocabulary.scores())

    def encode(self, text: str) -> list[int]:
        symbols = characters((" " + text if self.adds_space else text).replace(" ", SPACE))
        # The scheme has no words. But a cut that no token can span changes nothing, and short words merge
        # faster than one long one.
        is_bound = np.ones(len(symbols) + 1, np.bool)
        is_bound[1:-1] = self._never_spanned.take(_pair_hashes(symbols))
        return self._spelled(self._merger.merge(Words(symbols, is_bound.nonzero()[0])))

    @cached_property
    def _never_spanned(self) -> NDArray[np.bool]:
        """By the hash of two neighbours, whether no token has them. A collision only loses a cut."""
        symbols, bounds = self._vocabulary.words
        inside = np.ones(len(symbols) + 1, np.bool)
        inside[bounds] = False
        never = np.ones(PAIR_HASHES, np.bool)
        never[_pair_hashes(symbols)[inside[1:-1]]] = False
        return never


def _pair_hashes(symbols: Symbols) -> Symbols:
    return (symbols[:-1] * 1021 + symbols[1:]) & (PAIR_HASHES - 1)
