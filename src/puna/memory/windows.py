"""The pages of layers that see only a window. Those behind it stay findable until they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from puna.graph.batch import PAGE_TOKENS, Chunk, Records, Windows, pages_for
from puna.memory.history import History
from puna.memory.pages import PagePool, PageTable
from puna.memory.tails import Tails


@dataclass
class _Held:
    """Its first `passed` pages are given up, and their numbers mean nothing."""

    passed: int
    table: PageTable = field(default_factory=PageTable)
    first_whole: int = 0  # A copied window may start within a page, which then must not serve others.


class WindowTails(Tails):
    exist = True

    def __init__(self, windows: Windows, longest_chunk: int) -> None:
        self.pool, self._windows, self._longest_chunk = PagePool(windows.page_count), windows, longest_chunk
        self._held: dict[History, _Held] = {}

    def resumable(self, digests: Sequence[bytes]) -> int:
        best = last_missing = 0
        for count, digest in enumerate(digests, 1):
            if self.pool.find(digest) is None:
                last_missing = count
            elif last_missing <= self._seen(count * PAGE_TOKENS).start // PAGE_TOKENS:
                best = count
        return best

    def resume(self, history: History) -> None:
        held, digests = self._start(history), history.table.digests
        found = [page for page in map(self.pool.find, digests[held.passed :]) if page is not None]
        self.pool.hold(found)
        held.table = PageTable(held.table.pages + found, digests.copy())

    def grow(self, history: History, guesses: int = 0) -> bool:
        held = self._held.get(history) or self._start(history)
        return self.pool.grow(
            held.table, min(len(history.tokens) + guesses, history.stored + self._longest_chunk)
        )

    def place(self, history: History, chunk: Chunk) -> Chunk:
        return chunk._replace(window_pages=self._held[history].table.pages)

    def publish(self, history: History) -> None:
        held, digests = self._held[history], history.table.digests
        for index in range(max(len(held.table.digests), held.passed, held.first_whole), len(digests)):
            self.pool.name(held.table.pages[index], digests[index])
        held.table.digests += digests[len(held.table.digests) :]
        while held.passed < self._seen(history.stored).start // PAGE_TOKENS:
            self.pool.release([held.table.pages[held.passed]])
            held.passed += 1

    def release(self, history: History) -> None:
        if held := self._held.pop(history, None):
            self.pool.release(held.table.pages[held.passed :])

    def size(self, stored: int) -> int:
        return len(self._seen(stored)) * self._windows.cache.record_bytes

    def read(self, history: History) -> Records:
        return self._windows.cache.read(self._places(history))

    def write(self, history: History, records: Records) -> None:
        self._held[history].first_whole = pages_for(self._seen(history.stored).start)
        self._windows.cache.write(
            self._places(history), records.reshape(-1, self._windows.cache.record_bytes)
        )

    def _seen(self, stored: int) -> range:
        """The slots that the next token sees, beside its own."""
        return range(max(stored - self._windows.length + 1, 0), stored)

    def _places(self, history: History) -> list[int]:
        return self._held[history].table.places(self._seen(history.stored)) if history.stored else []

    def _start(self, history: History) -> _Held:
        passed = self._seen(history.stored).start // PAGE_TOKENS
        self._held[history] = _Held(passed, PageTable([0] * passed))
        return self._held[history]


def pages_for_windows(length: int, longest_chunk: int, contexts: int) -> int:
    """Enough for several sequences, or for as many `contexts` as the other layers hold."""
    windows = max(pages_for(max(4 * length, 4096)), contexts * (pages_for(length) + 1))
    return windows + pages_for(longest_chunk) + 2
