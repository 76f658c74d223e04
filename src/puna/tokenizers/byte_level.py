"""GPT-2's BPE: cut text into words, and merge each word's bytes by a ranked list of pairs."""

import codecs
from itertools import chain

import numpy as np
import regex  # type: ignore[import-untyped]

from puna.formats.metadata import Metadata
from puna.tokenizers.merging import Merger
from puna.tokenizers.pre_tokenizers import find_pre_tokenizer
from puna.tokenizers.scheme import Scheme
from puna.tokenizers.vocabulary import Vocabulary
from puna.tokenizers.words import Words, characters

# Tokens are stored with one visible letter for each byte. A byte that Latin-1 cannot show takes the
# next letter from U+0100 on.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
LETTERS = [chr(0x100 + _INVISIBLE.index(byte) if byte in _INVISIBLE else byte) for byte in range(256)]
_SYMBOLS = characters("".join(LETTERS))
_BYTES = {ord(letter): byte for byte, letter in enumerate(LETTERS)}


class ByteLevel(Scheme):
    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        pre_tokenizer = find_pre_tokenizer(metadata)
        self.needs_bos = pre_tokenizer.needs_bos
        super().__init__(metadata, vocabulary)
        self._ignore_merges = pre_tokenizer.ignore_merges
        self._patterns = [regex.compile(f"({pattern})") for pattern in pre_tokenizer.patterns]
        if pre_tokenizer.ranks_by_id and "tokenizer.ggml.merges" not in metadata:
            self._merger = Merger(vocabulary, -np.arange(len(vocabulary.texts), dtype=np.float64))
        else:
            self._merger = Merger(vocabulary, vocabulary.merges())

    def encode(self, text: str) -> list[int]:
        words = [text]
        for pattern in self._patterns:
            # By default, `regex` gives up the GIL and waits to take it back at every match.
            parts = {word: pattern.split(word, concurrent=False) for word in set(words)}
            words = list(filter(None, chain.from_iterable(map(parts.__getitem__, words))))
        data, bounds = Words.of_bytes([word.encode("utf-8", "surrogateescape") for word in words])
        found = self._merger.merge(Words(_SYMBOLS.take(data), bounds), keep_whole=self._ignore_merges)
        # Real vocabularies lack a few bytes, and their publishers' tokenizers leave those out too.
        tokens: list[int] = found[found >= 0].tolist()
        return tokens

    def piece(self, text: str) -> bytes:
        try:
            return codecs.charmap_encode(text, "strict", _BYTES)[0]
        except UnicodeEncodeError:  # A token added after training is plain text, whatever its type says.
            return text.encode(errors="surrogateescape")

    def written(self, piece: bytes) -> str:
        return piece.decode("latin-1").translate(LETTERS)
