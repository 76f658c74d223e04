"""Histories in the KV cache: giving them pages, taking those back, and editing what they hold.

A page is written only by its one holder, and only past what it has stored. So an edit takes the
slots that it changes out of their pages, as records, and they get new pages when they next run.

KeyboardInterrupt may strike anywhere. Each change to a history is one statement, made while its old
pages are still its own, so a history is always whole even when the pool's counts are not.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from puna.graph.batch import PAGE_TOKENS, Backend, Records
from puna.memory.history import History, common_length
from puna.memory.pages import PagePool, PageTable


class Cache:
    def __init__(self, backend: Backend) -> None:
        self.pool, self._backend = PagePool(backend.page_count), backend
        self.parked: dict[History, None] = {}  # They may hold pages, but do not run. Least recent first.

    def bring_in(self, history: History, reusable: int) -> bool:
        """Give it pages for all its tokens, if there are enough. Others' may serve its first `reusable`."""
        if history.stored == 0 and history.edited_from is None:
            self.evict(history)
            while (table := self.pool.open(history.tokens, reusable)) is None:
                if not self._evict_parked(but=history):
                    return False
            history.table, history.stored = table, len(table.digests) * PAGE_TOKENS
        return self.grow(history)

    def grow(self, history: History) -> bool:
        while not self.pool.grow(history.table, len(history.tokens)):
            if not self._evict_parked(but=history):
                return False
        if history.records is not None:
            places = history.table.places(range(history.in_pages, history.stored))
            self._backend.cache.write(places, history.records)
            history.records = None
        return True

    def evict(self, history: History) -> None:
        pages = history.table.pages
        self._leave_pages(history)
        self.pool.release(pages)

    def discard(self, history: History) -> None:
        """For one that will never run again."""
        pages, history.table, history.stored, history.records = history.table.pages, PageTable(), 0, None
        self.pool.release(pages)

    def start_over(self, in_use: Iterable[History]) -> None:
        for history in [*in_use, *(each for each in self.parked if each.kept)]:
            self._leave_pages(history)
        self.pool, self.parked = PagePool(self.pool.count), {}

    def records(self, history: History, slots: Sequence[int]) -> Records:
        """A copy of these stored slots, which are in ascending order."""
        paged = bisect_left(slots, history.in_pages)
        records = self._backend.cache.read(history.table.places(slots[:paged]))
        if history.records is None:
            return records
        return np.concatenate([records, history.records[[slot - history.in_pages for slot in slots[paged:]]]])

    def edit(self, history: History, slots: list[int], positions: list[int], later: list[int]) -> None:
        """Keep only these of the stored slots, and then the tokens `later`.

        `positions` has the new position of each slot, and may go on to those of the later tokens.
        """
        before = history.positions(0, history.stored)
        same = min(common_length(slots, list(range(len(slots)))), common_length(positions, before))
        whole = min(same, history.in_pages) // PAGE_TOKENS
        first, released = whole * PAGE_TOKENS, history.table.pages[whole:]
        records = self.records(history, slots[first:])
        if same < len(slots):
            distances = [new - before[slot] for slot, new in zip(slots, positions, strict=False)]
            self._backend.cache.move(records, distances[first:])
        unedited = min(history.unedited, same)
        edited = unedited < len(slots) or positions != list(range(len(positions)))
        vars(history).update(
            tokens=[history.tokens[slot] for slot in slots] + later,
            stored=len(slots),
            table=history.table.first(whole),
            records=records,
            edited_from=unedited if edited else None,
            placed=positions if edited else [],
        )
        self.pool.release(released)

    def follow(self, history: History, tokens: list[int], reusable: int) -> None:
        """Make these its tokens. It keeps what it has stored of the first `reusable`."""
        common = common_length(history.tokens, tokens)
        kept = min(common, reusable, history.stored)
        if kept < history.stored or common < len(history.placed):
            self.edit(history, list(range(kept)), history.positions(0, common), tokens[kept:])
        else:
            history.tokens = tokens.copy()

    def copy(self, history: History, twin: History) -> None:
        """Fill an empty history, which shares the other's full pages."""
        table = history.table.first(history.in_pages // PAGE_TOKENS)
        records = self.records(history, range(len(table.pages) * PAGE_TOKENS, history.stored))
        self.parked[twin] = None
        self.pool.hold(table.pages)
        own = {"tokens": history.tokens.copy(), "table": table, "records": records, "kept": twin.kept}
        vars(twin).update(vars(history) | own)

    def _leave_pages(self, history: History) -> None:
        if history.edited_from is None:
            history.table, history.stored, history.records = PageTable(), 0, None
        elif history.table.pages:
            history.table, history.records = PageTable(), self.records(history, range(history.stored))

    def _evict_parked(self, but: History) -> bool:
        oldest = next((each for each in self.parked if each is not but), None)
        if oldest is not None:
            self.evict(oldest)
            del self.parked[oldest]
        return oldest is not None
