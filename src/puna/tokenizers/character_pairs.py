"""Gemma 4's BPE: tokens written as SentencePiece writes them, and merged by a ranked list of pairs."""

import re

from puna.formats.metadata import Metadata
from puna.tokenizers.merging import Merger
from puna.tokenizers.pre_tokenizers import find_pre_tokenizer
from puna.tokenizers.scheme import SPACE, Scheme
from puna.tokenizers.vocabulary import Vocabulary
from puna.tokenizers.words import Words


class CharacterPairs(Scheme):
    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        super().__init__(metadata, vocabulary)
        pre_tokenizer = find_pre_tokenizer(metadata)
        # Early Gemma 4 files say that it needs none, and are wrong.
        self.needs_bos |= pre_tokenizer.needs_bos and self.special.bos is not None
        self._lines = re.compile(pre_tokenizer.patterns[0])
        self._merger = Merger(vocabulary, vocabulary.merges())

    def encode(self, text: str) -> list[int]:
        lines = Words.of_texts(self._lines.findall(text.replace(" ", SPACE)))
        return self._spelled(self._merger.merge(lines))
