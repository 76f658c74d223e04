"""The search that unigram and PLaMo-2 share: of all ways to cut a text, the one with the highest score."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from puna.jit.control import loop, when, while_
from puna.jit.pointers import Doubles, Int, Ints, Longs
from puna.jit.values import Value, Variable
from puna.tokenizers.trie import Trie, Walker
from puna.tokenizers.words import Found, Symbols, run


@dataclass(frozen=True)
class PathFinder:
    trie: Trie
    scores: NDArray[np.float64]  # That of passing over one character, and then each token's.

    def backwards(self, text: Symbols) -> Found:
        """The best path, from its last token to its first. In a tie, the longer last token wins."""
        size = len(text)
        totals, found = np.full(size + 1, -np.inf), np.empty(size, np.int32)
        starts, tokens = np.empty(size + 1, np.int64), np.empty(size + 1, np.int32)
        return found[: run(_search, self.trie.array, self.scores, text, size, totals, starts, tokens, found)]


def _search(
    array: Ints,
    scores: Doubles,
    text: Ints,
    size: Int,
    totals: Doubles,
    starts: Longs,
    tokens: Ints,
    found: Ints,
    result: Longs,
) -> None:
    """For the text up to each position: the best total, and where its last token starts and which it is."""
    trie = Walker(array)

    def offer(start: Value, end: Value, token: Value, score: Value) -> None:
        total = totals[start] + score
        with when(total > totals[end]):
            totals[end], starts[end], tokens[end] = total, start, token

    # Infinite scores may leave a position with no winning offer, and the way back must still lead on.
    for start in loop(size):
        starts[start + 1], tokens[start + 1] = start, ~text[start]
    totals[0] = 0
    for start in loop(size):
        for end, token in trie.steps(trie.root, text, start, size):
            with when(token >= 0):
                offer(start, end, token, scores[token + 1])
        offer(start, start + 1, ~text[start], scores[0])

    count, at = Variable(0), Variable(size)
    for _ in while_(lambda: at > 0):
        found[count] = tokens[at]
        count += 1
        at.set(starts[at])
    result[0] = count
