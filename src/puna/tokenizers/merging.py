"""The merge loop that BPE and SentencePiece share: join neighbours, lowest rank first and then leftmost."""

from functools import cached_property
from itertools import pairwise
from math import inf

import numpy as np
from numpy.typing import NDArray

from puna.tokenizers.merge_kernel import MergeTables
from puna.tokenizers.vocabulary import Vocabulary
from puna.tokenizers.words import Found, Words

# The kernel's tables take longer to build than a first prompt takes to merge in Python. So Python does
# this many symbols, and the kernel all that follow. Both give the same ids.
SYMBOLS_BEFORE_KERNEL = 8192
SHORT_WORD = 64  # Python's loop is quadratic, so a symbol counts again for each this many in its word.


class Merger:
    """`order` is a list of pairs such as "a b", or else each token's score, whatever two parts make it."""

    def __init__(self, vocabulary: Vocabulary, order: list[str] | NDArray[np.float64]) -> None:
        self._vocabulary, self._order = vocabulary, order
        self._allowance = SYMBOLS_BEFORE_KERNEL

    def merge(self, words: Words, *, keep_whole: bool = False) -> Found:
        """With `keep_whole`, a word that is itself a token is not merged at all."""
        if self._allowance > 0:
            sizes = np.diff(words.bounds)
            self._allowance -= int(sizes @ (1 + sizes // SHORT_WORD))
        if self._allowance <= 0:
            return self._tables.merge(words, keep_whole)
        parts = [part for word in words.texts() for part in self._parts(word, keep_whole)]
        return np.array([~ord(part) if (id := self._token(part)) is None else id for part in parts], np.int32)

    def _parts(self, word: str, keep_whole: bool) -> list[str]:
        if keep_whole and self._token(word) is not None:
            return [word]
        parts = list(word)
        ranks = [self._rank(*pair) for pair in pairwise(parts)]
        while (lowest := min(ranks, default=inf)) < inf:
            at = ranks.index(lowest)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
            before = max(at - 1, 0)
            ranks[before : at + 2] = [self._rank(*pair) for pair in pairwise(parts[before : at + 2])]
        return parts

    def _token(self, text: str) -> int | None:
        token = self._vocabulary.ids.get(text)
        return token if token is not None and self._vocabulary.ordinary[token] else None

    def _rank(self, left: str, right: str) -> float:
        if (token := self._token(left + right)) is None:
            return inf
        if isinstance(self._order, list):
            return self._pair_ranks.get(f"{left} {right}", inf)
        return int(self._token_ranks[token])

    @cached_property
    def _pair_ranks(self) -> dict[str, int]:
        """Of two equal pairs, the first counts."""
        return dict(zip(reversed(self._order), reversed(range(len(self._order))), strict=True))

    @cached_property
    def _token_ranks(self) -> NDArray[np.int32]:
        return np.unique(np.negative(self._order), return_inverse=True)[1].astype(np.int32)

    @cached_property
    def _tables(self) -> MergeTables:
        tokens, ordinary = self._vocabulary.words, self._vocabulary.ordinary
        if isinstance(self._order, list):
            return MergeTables.by_pairs(tokens, ordinary, self._order)
        return MergeTables.by_tokens(tokens, ordinary, self._token_ranks)
