"""The merge loop that byte-level BPE and SentencePiece share. They differ in how pairs are ranked."""

from collections.abc import Callable, Iterable, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise

MOST_REMEMBERED_WORDS = 2**16
LONGEST_REMEMBERED_WORD = 64


def merge(word: str, rank_of: Callable[[str, str], float | None]) -> list[str]:
    """Join neighbours, lowest rank first and then leftmost first, until no pair has a rank.

    A heap keeps a word of any length near linear time.
    """
    # Each part is stored at the offset where it starts, and the offsets inside it hold "".
    parts = [*word, ""]
    previous = list(range(-1, len(word)))
    pairs = [
        (rank, start, start + 1, start + 2)
        for start, (left, right) in enumerate(pairwise(word))
        if (rank := rank_of(left, right)) is not None
    ]
    heapify(pairs)
    while pairs:
        _, start, middle, end = heappop(pairs)
        if len(parts[start]) != middle - start or len(parts[middle]) != end - middle:
            continue  # One side has since joined something else.
        joined = parts[start] = word[start:end]
        parts[middle] = ""
        previous[end] = start
        if start and (rank := rank_of(parts[previous[start]], joined)) is not None:
            heappush(pairs, (rank, previous[start], start, end))
        if parts[end] and (rank := rank_of(joined, parts[end])) is not None:
            heappush(pairs, (rank, start, end, end + len(parts[end])))
    return [part for part in parts if part]


class WordCache:
    """Text repeats its words, so most of them need no merging."""

    def __init__(self) -> None:
        self._known: dict[str, Sequence[int]] = {}

    def encode(self, words: Iterable[str], encode_word: Callable[[str], Sequence[int]]) -> list[int]:
        tokens: list[int] = []
        known = self._known
        for word in words:
            ids = known.get(word)
            if ids is None:
                ids = encode_word(word)
                if len(known) >= MOST_REMEMBERED_WORDS:
                    known.clear()
                if len(word) <= LONGEST_REMEMBERED_WORD:
                    known[word] = ids
            tokens += ids
        return tokens
