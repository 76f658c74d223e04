"""Giving histories pages of the KV cache, and taking those back.

KeyboardInterrupt may strike anywhere. Each change to a history is one statement, made while its old
pages are still its own, so a history is always whole even when the pool's counts are not.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from puna.graph.batch import PAGE_TOKENS, Backend, Chunk, Records
from puna.memory.checkpoints import StateTails
from puna.memory.history import History
from puna.memory.pages import PagePool, PageTable
from puna.memory.tails import Tails
from puna.memory.windows import WindowTails


class Paging:
    def __init__(self, backend: Backend) -> None:
        self.pool, self._backend = PagePool(backend.page_count), backend
        self.tails = _tails_of(backend)
        self.parked: dict[History, None] = {}  # They may hold pages, but do not run. Least recent first.

    def bring_in(self, history: History, reusable: int) -> bool:
        """Give it pages for all its tokens, if there are enough. Others' may serve its first `reusable`."""
        if history.stored == 0 and (history.edited_from is None or self.tails.exist):
            self.evict(history)
            known = self.pool.known(
                history.tokens,
                reusable if history.edited_from is None else min(reusable, history.edited_from),
                history.salt,
            )
            shared, known = len(known.pages), known.first(self.tails.resumable(known.digests))
            history.fork = shared * PAGE_TOKENS if shared > len(known.pages) + 1 else 0
            while (table := self.pool.open(history.tokens, known)) is None:
                if not self._evict_parked(but=history):
                    return False
            history.table, history.stored = table, len(table.digests) * PAGE_TOKENS
            self.tails.resume(history)
        if not (has_room := self.grow(history)) and self.tails.exist and history not in self.parked:
            self.evict(history)  # While it waits, it must not hold what those that run may need.
        return has_room

    def grow(self, history: History) -> bool:
        while not self.has_room(history):
            if not self._evict_parked(but=history):
                return False
        if history.records is not None:
            if history.tail is not None:
                self.tails.write(history, history.tail)
            places = history.table.places(range(history.in_pages, history.stored))
            self._backend.cache.write(places, history.records)
            history.records = history.tail = None
        return True

    def has_room(self, history: History, guesses: int = 0) -> bool:
        """Take what its next chunk needs, if that evicts no other history."""
        return self.pool.grow(history.table, len(history.tokens) + guesses) and self.tails.grow(
            history, guesses
        )

    def record(self, history: History, chunk: Chunk, right: int) -> None:
        """A chunk has run, and so many of its tokens were no wrong guesses."""
        history.stored += self.tails.standing(history, chunk, right)
        self.pool.publish(history.table, history.tokens, history.unedited, history.salt)
        self.tails.publish(history)

    def evict(self, history: History) -> None:
        pages = history.table.pages
        self._leave_pages(history)
        self.pool.release(pages)
        self.tails.release(history)

    def discard(self, history: History) -> None:
        """For one that will never run again."""
        pages, history.table, history.stored, history.records = history.table.pages, PageTable(), 0, None
        self.pool.release(pages)
        self.tails.release(history)

    def start_over(self, in_use: Iterable[History]) -> None:
        for history in [*in_use, *(each for each in self.parked if each.kept)]:
            self._leave_pages(history)
        self.pool, self.tails, self.parked = PagePool(self.pool.count), _tails_of(self._backend), {}

    def records(self, history: History, slots: Sequence[int]) -> Records:
        """A copy of these stored slots, which are in ascending order."""
        paged = bisect_left(slots, history.in_pages)
        records = self._backend.cache.read(history.table.places(slots[:paged]))
        if history.records is None:
            return records
        return np.concatenate([records, history.records[[slot - history.in_pages for slot in slots[paged:]]]])

    def tail(self, history: History) -> Records | None:
        return self.tails.read(history) if history.tail is None else history.tail

    def _leave_pages(self, history: History) -> None:
        if self.tails.exist and history.tail is not None and history.in_pages == 0:
            history.table = PageTable()
        elif history.edited_from is None or self.tails.exist:
            history.table, history.stored, history.records, history.tail = PageTable(), 0, None, None
        elif history.table.pages:
            history.table, history.records = PageTable(), self.records(history, range(history.stored))

    def _evict_parked(self, but: History) -> bool:
        oldest = next((each for each in self.parked if each is not but), None)
        if oldest is not None:
            self.evict(oldest)
            del self.parked[oldest]
        return oldest is not None


def _tails_of(backend: Backend) -> Tails:
    if backend.states:
        return StateTails(backend.states)
    return WindowTails(backend.windows, backend.max_tokens) if backend.windows else Tails()
