"""Watching a free reply for the trigger of a lazy grammar."""

import re
from collections.abc import Sequence

from puna.errors import InputError
from puna.options.constraints import Trigger
from puna.tokenizers import Tokenizer


class Watch:
    """Triggers are found as llama.cpp finds them, in text that spells out control tokens."""

    def __init__(self, triggers: Sequence[Trigger], tokenizer: Tokenizer) -> None:
        self._tokens = {each for each in triggers if isinstance(each, int)}
        if outside := [token for token in self._tokens if not 0 <= token < tokenizer.size]:
            raise InputError(
                f"grammar_triggers has {outside[0]}, but token ids go from 0 to {tokenizer.size - 1}"
            )
        self._texts = [each for each in triggers if not isinstance(each, int)]
        self._reply = bytearray()
        self._seen: list[tuple[int, int, int]] = []

    def push(self, token: int, piece: bytes) -> list[tuple[int, bytes]] | None:
        """Once a trigger occurs, the tokens that the grammar must see, each with its bytes that count."""
        if token in self._tokens:
            return [(token, piece)]
        self._seen.append((token, len(self._reply), len(self._reply) + len(piece)))
        self._reply += piece
        text = self._reply.decode(errors="surrogateescape") if self._texts else ""
        for trigger in self._texts:
            if (found := _start(trigger, text)) >= 0:
                cut = len(text[:found].encode(errors="surrogateescape"))
                overlapping = [(token, max(start, cut), end) for token, start, end in self._seen if end > cut]
                return [(token, bytes(self._reply[start:end])) for token, start, end in overlapping]
        return None


def _start(trigger: str | re.Pattern[str], text: str) -> int:
    """Where the grammar begins: at a word, or at a pattern's first group that is not empty, or its match."""
    if isinstance(trigger, str):
        return text.find(trigger)
    is_anchored = trigger.pattern.startswith("^") and trigger.pattern.endswith("$")
    found = trigger.fullmatch(text) if is_anchored else trigger.search(text)
    if found is None:
        return -1
    return found.start(next((index for index, group in enumerate(found.groups(), 1) if group), 0))
