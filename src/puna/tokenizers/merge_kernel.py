"""The merge loop as a kernel.

Every place inside a token has a rank: that of making the token by joining its two sides there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from puna.jit.control import loop, when, while_
from puna.jit.pointers import Int, Ints, Longs, Pointer
from puna.jit.types import i32, i64
from puna.jit.values import Value, Variable, where
from puna.tokenizers.trie import Trie, Walker
from puna.tokenizers.words import Found, Words, run

NO_RANK = 2**31 - 1
# A bid is a rank above a position, so that the lowest is the next pair to join.
POSITION_BITS = 32
NO_BID = NO_RANK << POSITION_BITS
SCRATCH_ROWS = 6


@dataclass(frozen=True)
class MergeTables:
    trie: Trie
    starts: NDArray[np.int64]  # Of each token in `ranks`.
    ranks: NDArray[np.int32]  # One for each of the tokens' symbols: of the join just before it.

    @classmethod
    def by_tokens(cls, tokens: Words, included: NDArray[np.bool], ranks: NDArray[np.int32]) -> Self:
        """Any two parts of a token make it, at the token's own rank."""
        return cls(Trie(tokens, included), tokens.bounds, np.repeat(ranks, np.diff(tokens.bounds)))

    @classmethod
    def by_pairs(cls, tokens: Words, included: NDArray[np.bool], merges: Sequence[str]) -> Self:
        """Only the listed pairs join, in the list's order. Each must hold a space."""
        trie, (symbols, bounds) = Trie(tokens, included), Words.of_texts(merges)
        spaces = np.flatnonzero(symbols == ord(" "))
        gaps = spaces[np.searchsorted(spaces, bounds[:-1])]
        made = trie.find(Words(np.delete(symbols, gaps), bounds - np.arange(len(bounds))))
        usable = np.flatnonzero((made >= 0) & (gaps + 1 < bounds[1:]))
        ranks = np.full(len(tokens.symbols), NO_RANK, np.int32)
        np.minimum.at(ranks, (tokens.bounds[made] + gaps - bounds[:-1])[usable], usable.astype(np.int32))
        return cls(trie, tokens.bounds, ranks)

    def merge(self, words: Words, keep_whole: bool) -> Found:
        row = int((words.bounds[1:] - words.bounds[:-1]).max(initial=0)) + 1
        scratch, found = np.empty(SCRATCH_ROWS * row, np.int64), np.empty(len(words.symbols), np.int32)
        tables = self.trie.array, self.starts, self.ranks
        return found[: run(_merge, *tables, *words, len(words.bounds) - 1, keep_whole, scratch, row, found)]


class _Parts:
    """One word inside the kernel. Each of its parts is known by the position where it starts."""

    def __init__(
        self, trie: Walker, starts: Pointer, ranks: Pointer, text: Pointer, size: Value, rows: list[Pointer]
    ) -> None:
        self._trie, self._starts, self._ranks, self._text, self._size = trie, starts, ranks, text, size
        self._end, self._previous = rows[:2]
        # Where a part leads in the trie, alone and with the next.
        self._node, self._joined = rows[2].view(i32), rows[3].view(i32)
        # A knockout tournament over two rows. Entry `n` holds the lower of `2n` and `2n + 1`, and the parts'
        # own bids start at `size`.
        self._bids = rows[4]

    def merge(self) -> None:
        end, previous, bids, size = self._end, self._previous, self._bids, self._size
        previous[0] = 0
        for part in loop(size):
            self._node[part] = self._trie.child(self._trie.root, self._text[part])
            end[part], previous[part + 1] = part + 1, part
            bids[part] = bids[size + part] = NO_BID
        for part in loop(size):
            self._bid(part)
        for _ in while_(lambda: bids[1] < NO_BID):
            left = bids[1] & (2**POSITION_BITS - 1)
            right = end[left]
            self._node[left] = self._joined[left]
            end[left], previous[end[right]] = end[right], left
            end[right] = size  # With nothing after it, the part that is gone never bids again.
            for turn in loop(3):
                self._bid(where(turn < 1, previous[left], where(turn < 2, left, right)))

    def write(self, found: Pointer, count: Variable) -> None:
        part = Variable(0)
        for _ in while_(lambda: part < self._size):
            token = self._trie.token(self._node[part])
            found[count] = where(token < 0, ~self._text[part], token)
            count += 1
            part.set(self._end[part])

    def _bid(self, part: Value) -> None:
        """Enter the rank of joining a part with the next, and replay the matches that depend on it."""
        lowest, middle = Variable(NO_BID), self._end[part]
        with when(middle < self._size):
            joined = self._trie.descend(self._node[part], self._text, middle, self._end[middle])
            self._joined[part], token = joined, self._trie.token(joined)
            with when(token >= 0):
                rank = self._ranks[self._starts[token] + middle - part]
                lowest.set(rank.to(i64) << POSITION_BITS | part)
        entry = Variable(self._size + part)
        self._bids[entry] = lowest
        for _ in while_(lambda: entry > 1):
            rival = self._bids[entry ^ 1]
            lowest.set(where(rival < lowest, rival, lowest))
            entry.set(entry >> 1)
            self._bids[entry] = lowest


def _merge(
    array: Ints,
    starts: Longs,
    ranks: Ints,
    symbols: Ints,
    bounds: Longs,
    words: Int,
    keep_whole: Int,
    scratch: Longs,
    row: Int,
    found: Ints,
    result: Longs,
) -> None:
    trie, count = Walker(array), Variable(0)
    rows = [scratch + row * number for number in range(SCRATCH_ROWS)]
    for word in loop(words):
        text, size = symbols + bounds[word], bounds[word + 1] - bounds[word]
        # A walk of no steps stays at the root, which has no token.
        whole = trie.token(trie.descend(trie.root, text, 0, size * keep_whole))
        with when(whole >= 0):
            found[count] = whole
            count += 1
        with when((whole < 0) & (size > 0)):
            parts = _Parts(trie, starts, ranks, text, size, rows)
            parts.merge()
            parts.write(found, count)
    result[0] = count
