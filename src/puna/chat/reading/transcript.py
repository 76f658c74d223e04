"""What a parser has found in a reply so far."""

import random
import string
from enum import Enum, auto
from itertools import groupby

from puna.chat.replies import Delta, Reply, ToolCall, ToolCallDelta


class _Part(Enum):
    CONTENT = auto()
    REASONING = auto()
    FRAME = auto()
    NAME = auto()
    ARGUMENTS = auto()


def call_id(key: str) -> str:
    """Nine letters and digits, the only form that Mistral's templates take."""
    return "".join(random.Random(key).choices(string.ascii_letters + string.digits, k=9))


class Transcript:
    """Whitespace at the end of a part is held back, as only what follows tells whether it belongs there."""

    def __init__(self, reasoning_format: str, id_key: str) -> None:
        self._inline_in_reply = reasoning_format == "none"
        self._inline_in_deltas = reasoning_format in ("none", "deepseek-legacy")
        self._id_key = id_key
        self._pieces: list[tuple[_Part, str]] = []
        self._space: list[str] = []
        self._pieces_given = self._calls_given = 0
        self._thought_is_empty = self._has_calls = False

    def content(self, text: str) -> None:
        self._add_words(_Part.CONTENT, text)

    def open_thought(self, marker: str) -> None:
        self.frame(marker)
        self._thought_is_empty = True

    def reasoning(self, text: str) -> None:
        if self._thought_is_empty:
            words = text.lstrip()
            self.frame(text[: len(text) - len(words)])
            text, self._thought_is_empty = words, not words
        self._add_words(_Part.REASONING, text)

    def frame(self, text: str) -> None:
        """Markup around reasoning, which shows only when that is left inline. Held whitespace joins it."""
        self._add(_Part.FRAME, "".join(self._space) + text)
        self._space.clear()

    def open_call(self, name: str) -> None:
        """This also opens the object of its arguments."""
        self._space.clear()
        self._has_calls = True
        self._pieces += [(_Part.NAME, name), (_Part.ARGUMENTS, "{")]

    def arguments(self, text: str) -> None:
        self._add(_Part.ARGUMENTS, text)

    def close(self) -> None:
        if not self._has_calls:
            self._add(_Part.CONTENT, "".join(self._space))
        self._space.clear()

    def new_deltas(self) -> list[Delta]:
        fresh, self._pieces_given = self._pieces[self._pieces_given :], len(self._pieces)
        return [self._delta(part, text) for part, text in _merged(fresh, self._inline_in_deltas)]

    def reply(self) -> Reply:
        texts: dict[_Part, list[str]] = {part: [] for part in _Part}
        for part, text in _merged(self._pieces, self._inline_in_reply):
            texts[part].append(text)
        calls = enumerate(zip(texts[_Part.NAME], texts[_Part.ARGUMENTS], strict=True))
        return Reply(
            content="".join(texts[_Part.CONTENT]),
            reasoning="".join(texts[_Part.REASONING]),
            tool_calls=tuple(
                ToolCall(id=self._id(at), name=name, arguments=text) for at, (name, text) in calls
            ),
        )

    def _add(self, part: _Part, text: str) -> None:
        if text:
            self._pieces.append((part, text))

    def _add_words(self, part: _Part, text: str) -> None:
        if words := text.rstrip():
            self._add(part, "".join(self._space) + words)
            self._space.clear()
        self._space.append(text[len(words) :])

    def _delta(self, part: _Part, text: str) -> Delta:
        if part is _Part.CONTENT:
            return Delta(content=text)
        if part is _Part.REASONING:
            return Delta(reasoning=text)
        if part is _Part.ARGUMENTS:
            return Delta(tool_call=ToolCallDelta(index=self._calls_given - 1, arguments=text))
        index, self._calls_given = self._calls_given, self._calls_given + 1
        return Delta(tool_call=ToolCallDelta(index=index, id=self._id(index), name=text))

    def _id(self, index: int) -> str:
        return call_id(f"{self._id_key} {index}")


def _merged(pieces: list[tuple[_Part, str]], inline: bool) -> list[tuple[_Part, str]]:
    """Join neighbours of one kind."""
    if inline:
        thought = (_Part.REASONING, _Part.FRAME)
        pieces = [(_Part.CONTENT if part in thought else part, text) for part, text in pieces]
    shown = (piece for piece in pieces if piece[0] is not _Part.FRAME)
    return [(part, "".join(text for _, text in run)) for part, run in groupby(shown, lambda piece: piece[0])]
