"""A sequence's tokens, and where their keys and values are."""

from dataclasses import dataclass, field

from puna.graph.batch import Records
from puna.memory.pages import PageTable


@dataclass(eq=False)
class History:
    """Its first `stored` tokens have keys and values in its pages, but for any last ones in `records`.

    Until it is edited, those follow from its tokens, so they may be shared, or dropped and computed again.
    """

    tokens: list[int] = field(default_factory=list)
    stored: int = 0
    table: PageTable = field(default_factory=PageTable)
    records: Records | None = None
    tail: Records | None = None  # Likewise outside any page, what it has in layers that keep only a tail.
    prompt_end: int = 0
    fork: int = 0  # Another has shared so many of its tokens, but left no tail there. More may come.
    edited_from: int | None = None  # The first slot that an edit changed.
    placed: list[int] = field(
        default_factory=list
    )  # The positions as of the last edit. Later tokens follow on.
    kept: bool = False  # It outlives its requests. Any thread may clear this.
    scales: tuple[float, ...] = ()  # Of the adapters, if not their usual ones. They last for its life.

    @property
    def salt(self) -> bytes:
        """Keeps its pages from those of the same tokens under other scales."""
        return repr(self.scales).encode() if self.scales else b""

    @property
    def in_pages(self) -> int:
        return self.stored - (0 if self.records is None else len(self.records))

    @property
    def unedited(self) -> int:
        return self.stored if self.edited_from is None else min(self.edited_from, self.stored)

    def positions(self, start: int, end: int) -> list[int]:
        lead = self.placed[-1] + 1 - len(self.placed) if self.placed else 0
        return [*self.placed[start:end], *range(max(start, len(self.placed)) + lead, end + lead)]


def common_length(first: list[int], second: list[int]) -> int:
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    return next(index for index in range(shorter) if first[index] != second[index])
