"""What a reply may hold, and how that is marked. Its reader and its grammar both follow from this."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from puna.chat.thinking import Start, Thinking

if TYPE_CHECKING:
    from puna.chat.dialects.dialect import Dialect


class Schemas(dict[str, dict[str, Any]]):
    """The schema of each tool that may be called, by its name. It never changes, so it can key a cache."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(json.dumps(self))


class Layout(NamedTuple):
    thinking: Thinking | None
    start: Start
    dialect: "Dialect | None"  # None if no tool may be called.
    tools: Schemas
    must_call: bool
    several_calls: bool

    @property
    def markup(self) -> list[str]:
        thinking = [self.thinking.opening, self.thinking.closing] if self.thinking else []
        return thinking + (self.dialect.markup if self.dialect else [])
