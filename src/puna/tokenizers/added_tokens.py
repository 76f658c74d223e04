"""Finding the tokens that are cut out of a text whole, before any merging."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping


class AddedTokens:
    """A vocabulary may have thousands, and one pattern of them all is slow to compile.

    So the pattern finds only their first two characters, and a dictionary does the rest.
    """

    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids = ids
        lengths = defaultdict(set)
        for text in filter(None, ids):
            lengths[text[0]].add(len(text))
        self._longest_first = {first: sorted(each, reverse=True) for first, each in lengths.items()}
        openings = sorted({re.escape(text[:2]) for text in ids if text})
        self._openings = re.compile("|".join(openings) or "(?!)")

    def find(self, text: str, allowed: Callable[[int, int, int], bool]) -> Iterator[tuple[int, int, int]]:
        """The (start, end, token) of each allowed match: the leftmost, and there the longest."""
        position = 0
        while opening := self._openings.search(text, position):
            start = opening.start()
            position = start + 1
            for length in self._longest_first[text[start]]:
                end = start + length
                token = self._ids.get(text[start:end]) if end <= len(text) else None
                if token is not None and allowed(start, end, token):
                    yield start, end, token
                    position = end
                    break
