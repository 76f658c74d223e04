"""The work that one request sets going."""

from collections.abc import Mapping, Sequence
from typing import Any

from puna.api.hosting import Replies
from puna.api.prompts import Prompt
from puna.errors import InputError
from puna.protocol.catalog import Catalog, Served

MOST_REPLIES = 128


class Call:
    """One thread does the work, and any may cancel it."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.replies: Replies | None = None
        self._cancelled = False

    def generate(
        self, served: Served, prompts: Sequence[Prompt], options: Mapping[str, Any], choices: int = 1
    ) -> Replies:
        if (count := len(prompts) * choices) > MOST_REPLIES:
            raise InputError(f"the request asks for {count} replies, and the limit is {MOST_REPLIES}")
        self.replies = Replies(served.model, prompts, options, choices, self.is_cancelled)
        if self._cancelled:
            self.replies.cancel()
        return self.replies

    def is_cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> None:
        self._cancelled = True
        if self.replies is not None:
            self.replies.cancel()
