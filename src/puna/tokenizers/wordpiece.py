"""BERT's WordPiece: clean the text, cut it into words, and cover each with the longest tokens in turn.

A file marks the tokens that start a word with `▁`, where the publisher marks all the others with `##`.
"""

import re
import string
import sys
import unicodedata
from functools import cached_property
from typing import ClassVar

import numpy as np

from puna.errors import ModelFileError
from puna.formats.metadata import Metadata
from puna.jit.arithmetic import maximum
from puna.jit.control import when, while_
from puna.jit.pointers import Bytes, Int, Ints, Longs
from puna.jit.types import i32, i64
from puna.jit.values import Variable, constant
from puna.tokenizers.scheme import SPACE, Scheme
from puna.tokenizers.trie import Trie, Walker
from puna.tokenizers.vocabulary import Vocabulary
from puna.tokenizers.words import characters, run

LONGEST_WORD = 100  # BERT's own tokenizer takes a longer one as unknown.
_IDEOGRAPH = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002b81f\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]"
)


class WordPiece(Scheme):
    default_ids: ClassVar = {"pad": 0, "unk": 100, "bos": 101, "sep": 102, "mask": 103}
    closes_with_sep = adds_space = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        super().__init__(metadata, vocabulary)
        if self.special.unk is None:
            raise ModelFileError("the WordPiece vocabulary has no unknown token")
        self._unknown = self.special.unk
        # CLS and SEP surround every text, whatever the file's flags say.
        self.needs_bos, self.closing = self.special.bos is not None, self.special.sep
        lowercase = metadata.flag("tokenizer.ggml.normalizer.lowercase", True)
        strip_accents = metadata.flag("tokenizer.ggml.normalizer.strip_accents", lowercase)
        self._cleaned = _Cleaning(lowercase, strip_accents)

    def encode(self, text: str) -> list[int]:
        symbols = characters(text.translate(self._cleaned) + " ")
        found, tables = np.empty(len(symbols), np.int32), (self._trie.array, self._cleaned.parts_words)
        count = run(_cover_words, *tables, symbols, len(symbols), self._unknown, found)
        tokens: list[int] = found[:count].tolist()
        return tokens

    @cached_property
    def _trie(self) -> Trie:
        return Trie(self._vocabulary.words, self._vocabulary.ordinary)


class _Cleaning(dict[int, str | None]):
    """What each character becomes, worked out when it is first seen."""

    def __init__(self, lowercase: bool, strip_accents: bool) -> None:
        self._lowercase, self._strip_accents = lowercase, strip_accents
        # True of the space, and of each character made so far that is a word by itself.
        self.parts_words = np.zeros(sys.maxunicode + 1, np.bool)
        self.parts_words[ord(" ")] = True

    def __missing__(self, code: int) -> str | None:
        cleaned = self._clean(chr(code))
        for character in filter(_stands_alone, cleaned):
            self.parts_words[ord(character)] = True
        self[code] = cleaned or None  # `translate` leaves its fast path at an empty string.
        return self[code]

    def _clean(self, text: str) -> str:
        category = unicodedata.category(text)
        if text in "\t\n\r" or category.startswith("Z"):
            return " "
        if text == "\ufffd" or category in ("Cc", "Cf", "Co", "Cs"):
            return ""
        if self._strip_accents:
            parts = unicodedata.normalize("NFD", text)
            text = "".join(each for each in parts if unicodedata.category(each) != "Mn")
        return text.lower() if self._lowercase else text


def _stands_alone(character: str) -> bool:
    is_punctuation = character in string.punctuation or unicodedata.category(character).startswith("P")
    return is_punctuation or _IDEOGRAPH.match(character) is not None


def _cover_words(
    array: Ints, parts_words: Bytes, text: Ints, size: Int, unknown: Int, found: Ints, result: Longs
) -> None:
    """The text ends with a space."""
    trie, count, at = Walker(array), Variable(0), Variable(0)
    word_start = trie.child(trie.root, constant(ord(SPACE), i32))
    for _ in while_(lambda: at < size):
        stop = Variable(at.get())
        for _ in while_(lambda: parts_words[text[stop]].equals(0)):
            stop += 1
        stop.set(maximum(stop, at + 1))
        at += text[at].equals(ord(" ")).to(i64)
        node, count_before, fails = Variable(word_start), count.get(), Variable(stop - at > LONGEST_WORD)
        for _ in while_(lambda: (at < stop) & ~fails):
            end, found[count] = trie.longest(node.get(), text, at.get(), stop)
            fails.set(found[count] < 0)
            count += 1
            at.set(end)
            node.set(trie.root)
        with when(fails):
            found[count_before] = unknown.to(i32)
            count.set(count_before + 1)
        at.set(stop)
    result[0] = count
