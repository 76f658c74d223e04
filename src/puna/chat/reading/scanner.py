"""Text that is still arriving, for parsers that are written as if it were all there.

A parser is a generator. Each method here yields until more text decides its answer, so the answer never
depends on how the text was cut. Only a marker's or a pattern's length of text is ever kept waiting.
"""

import re
from collections.abc import Callable, Generator
from functools import cache
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Waiting: TypeAlias = Generator[None, None, T]
Sink: TypeAlias = Callable[[str], object]


class Scanner:
    def __init__(self) -> None:
        self._text = ""
        self._position = 0
        self._ended = False

    def feed(self, text: str) -> None:
        self._text, self._position = self._text[self._position :] + text, 0

    def end(self) -> None:
        self._ended = True

    def until(self, markers: tuple[str, ...], sink: Sink) -> Waiting[str | None]:
        """Give `sink` all before the first marker, and take that too. None if the text ends with none."""
        pattern = _marker_or_its_start(markers)
        while True:
            found = pattern.search(self._text, self._position)
            marker = found["marker"] if found else None
            end = found.start() if found and (marker or not self._ended) else len(self._text)
            if end > self._position:
                sink(self.take(end - self._position))
            if marker:
                return self.take(len(marker))
            if self._ended:
                return None
            yield

    def skip(self, *markers: str) -> Waiting[str]:
        """Take the first of the markers that comes next. Empty if none does."""
        for marker in markers:
            while (ahead := self._ahead(len(marker))) != marker and marker.startswith(ahead):
                if self._ended:
                    break
                yield
            if ahead == marker:
                return self.take(len(marker))
        return ""

    def peek(self, pattern: Any) -> Waiting[Any]:
        """Match a pattern of the `regex` module, taking nothing. `partial` is set if the text ended in it.

        The pattern must have a bounded length, and no match of it may be the start of another.
        """
        while True:
            found = pattern.match(self._text, self._position, partial=True)
            if not found or not found.partial or self._ended:
                return found
            yield

    def take(self, length: int) -> str:
        text = self._ahead(length)
        self._position += len(text)
        return text

    def _ahead(self, length: int) -> str:
        return self._text[self._position : self._position + length]


@cache
def _marker_or_its_start(markers: tuple[str, ...]) -> re.Pattern[str]:
    starts = {marker[:length] for marker in markers for length in range(1, len(marker))}
    whole, unfinished = ("|".join(map(re.escape, each)) or "(?!)" for each in (markers, starts))
    return re.compile(rf"(?P<marker>{whole})|(?:{unfinished})\Z")
