"""A reply's text, token by token."""

import codecs
from collections.abc import Container, Sequence

from puna.tokenizers.tokenizer import Tokenizer


class TextStream:
    """Gives out only text that no later token can change, so its chunks add up to the whole reply.

    `strip_leading_space` drops the space that SentencePiece puts before a text's first word. Control
    tokens have no text, except those in `special`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        stop: Sequence[str] = (),
        *,
        strip_leading_space: bool = False,
        special: Container[int] = (),
    ) -> None:
        self.stop_string: str | None = None  # The one that came.
        self._tokenizer = tokenizer
        self._special = special
        self._stop = [text for text in ([stop] if isinstance(stop, str) else stop) if text]
        self._first_characters = {text[0] for text in self._stop}
        self._strip_space = strip_leading_space and tokenizer.adds_space
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    @property
    def stopped(self) -> bool:
        return self.stop_string is not None

    def push(self, token: int) -> str:
        """The text that is now safe to show. Nothing follows a stop string."""
        piece = self._tokenizer.piece(token, special=token in self._special)
        if self._strip_space and piece:
            piece, self._strip_space = piece.removeprefix(b" "), False
        return self._release(self._decoder.decode(piece))

    def flush(self) -> str:
        """What was held back, now that the reply is over. Half a character becomes U+FFFD."""
        text = self._release(self._decoder.decode(b"", final=True)) + self._held
        self._held = ""
        return text

    def _release(self, new_text: str) -> str:
        if self.stopped:
            return ""
        text = self._held + new_text
        if self._first_characters.isdisjoint(text):
            return text
        if found := [(start + len(stop), start) for stop in self._stop if (start := text.find(stop)) >= 0]:
            # The first to be complete wins, so that the reply does not depend on how tokens cut it.
            end, start = min(found)
            self.stop_string, self._held = text[start:end], ""
            return text[:start]
        safe = min([_unfinished_start(text, stop) for stop in self._stop])
        self._held = text[safe:]
        return text[:safe]


def _unfinished_start(text: str, stop: str) -> int:
    """Where the longest ending of `text` that could grow into `stop` starts."""
    start = text.find(stop[0])
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
