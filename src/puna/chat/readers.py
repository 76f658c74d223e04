"""From a reply's text to its parts, as the text arrives."""

from typing import Protocol

from puna.chat.replies import Delta, Reply


class Reader(Protocol):
    """Reads one reply. How the text is cut changes nothing in it, and no text makes a reader raise."""

    def push(self, text: str) -> list[Delta]:
        """The pieces that no later text can change."""

    def finish(self) -> list[Delta]:
        """What was held back, now that the text is over."""

    def reply(self) -> Reply:
        """All the pieces so far."""


class PlainReader:
    """Everything is content."""

    def __init__(self) -> None:
        self._pieces: list[str] = []

    def push(self, text: str) -> list[Delta]:
        if not text:
            return []
        self._pieces.append(text)
        return [Delta(content=text)]

    def finish(self) -> list[Delta]:
        return []

    def reply(self) -> Reply:
        return Reply(content="".join(self._pieces))
