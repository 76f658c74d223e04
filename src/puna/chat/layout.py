"""What a reply may hold, and how that is marked. Its reader and its grammar both follow from this."""

from typing import TYPE_CHECKING, NamedTuple

from puna.chat.thinking import Start, Thinking

if TYPE_CHECKING:
    from puna.chat.dialects.dialect import Dialect, Schemas


class Layout(NamedTuple):
    thinking: Thinking | None
    start: Start
    dialect: "Dialect | None"  # None if no tool may be called.
    tools: "Schemas"

    @property
    def markup(self) -> list[str]:
        thinking = [self.thinking.opening, self.thinking.closing] if self.thinking else []
        return thinking + (self.dialect.markup if self.dialect else [])
