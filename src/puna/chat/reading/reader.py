"""A reader for replies that may hold reasoning or tool calls."""

from puna.chat.layout import Layout
from puna.chat.reading.parsers import parse
from puna.chat.reading.scanner import Scanner
from puna.chat.reading.transcript import Transcript
from puna.chat.replies import Delta, Reply


class ParsingReader:
    """The ids of its calls follow from `id_key`."""

    def __init__(self, layout: Layout, reasoning_format: str, id_key: str) -> None:
        self._scanner = Scanner()
        self._transcript = Transcript(reasoning_format, id_key)
        self._parsing = parse(layout, self._scanner, self._transcript)

    def push(self, text: str) -> list[Delta]:
        self._scanner.feed(text)
        next(self._parsing, None)
        return self._transcript.new_deltas()

    def finish(self) -> list[Delta]:
        self._scanner.end()
        next(self._parsing, None)
        self._transcript.close()
        return self._transcript.new_deltas()

    def reply(self) -> Reply:
        return self._transcript.reply()
