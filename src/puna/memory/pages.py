"""Pages of the KV cache: who holds them, and which prefixes they can serve again."""

import hashlib
import heapq
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from puna.graph.batch import PAGE_TOKENS, pages_for


@dataclass
class PageTable:
    """One sequence's pages, in order, with the digests of those that are full."""

    pages: list[int] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)

    def first(self, count: int) -> "PageTable":
        return PageTable(self.pages[:count], self.digests[:count])

    def places(self, slots: Iterable[int]) -> list[int]:
        return [self.pages[slot // PAGE_TOKENS] * PAGE_TOKENS + slot % PAGE_TOKENS for slot in slots]

    def next_digest(self, tokens: Sequence[int], salt: bytes = b"") -> bytes:
        """It covers the next page's tokens and, through the last digest, all before them and the salt."""
        start = len(self.digests) * PAGE_TOKENS
        before = self.digests[-1] if self.digests else salt
        return hashlib.sha256(before + array("i", tokens[start : start + PAGE_TOKENS]).tobytes()).digest()


class PagePool:
    """A page is held by sequences, or is idle and still findable by its digest, or is empty."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._holders = [0] * count
        self._empty = list(range(count))  # A heap, so that a sequence tends to get neighbouring pages.
        self._idle: dict[int, None] = {}  # Least recently used first.
        self._by_digest: dict[bytes, int] = {}
        self._digest_of: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        return len(self._empty) + len(self._idle)

    def occupancy(self) -> tuple[list[int], int]:
        """How many sequences hold each page, and how many pages are idle."""
        return self._holders.copy(), len(self._idle)

    def find(self, digest: bytes) -> int | None:
        return self._by_digest.get(digest)

    def known(self, tokens: Sequence[int], reusable: int, salt: bytes = b"") -> PageTable:
        """The pages that already hold a start of the first `reusable` tokens."""
        table = PageTable()
        for _ in range(reusable // PAGE_TOKENS):
            digest = table.next_digest(tokens, salt)
            if digest not in self._by_digest:
                break
            table.pages.append(self._by_digest[digest])
            table.digests.append(digest)
        return table

    def open(self, tokens: Sequence[int], table: PageTable) -> PageTable | None:
        """Pages for all of `tokens`, starting with known ones."""
        shared = sum(page not in self._idle for page in table.pages)
        if pages_for(len(tokens)) - shared > self.available:
            return None
        self.hold(table.pages)
        self.grow(table, len(tokens))
        return table

    def hold(self, pages: Sequence[int]) -> None:
        for page in pages:
            self._idle.pop(page, None)
            self._holders[page] += 1

    def grow(self, table: PageTable, tokens: int) -> bool:
        """Add pages until the table has room for `tokens`, unless there are too few."""
        missing = pages_for(tokens) - len(table.pages)
        if missing > self.available:
            return False
        table.pages += [self._take() for _ in range(missing)]
        return True

    def take(self) -> int | None:
        return self._take() if self.available else None

    def name(self, page: int, digest: bytes) -> None:
        """Make a page findable, unless another has the same contents."""
        if digest not in self._by_digest:
            self._by_digest[digest], self._digest_of[page] = page, digest

    def forget(self, digest: bytes) -> None:
        """Empty an idle page, which is then used before any other is evicted."""
        if (page := self.find(digest)) is not None and page in self._idle:
            del self._idle[page], self._by_digest[self._digest_of.pop(page)]
            heapq.heappush(self._empty, page)

    def publish(self, table: PageTable, tokens: Sequence[int], stored: int, salt: bytes = b"") -> None:
        """Let others find the pages that the first `stored` tokens have filled."""
        while len(table.digests) < stored // PAGE_TOKENS:
            page, digest = table.pages[len(table.digests)], table.next_digest(tokens, salt)
            table.digests.append(digest)
            self.name(page, digest)

    def release(self, pages: Sequence[int]) -> None:
        # Last page first, so that a prefix is evicted from its end and the rest stays of use.
        for page in reversed(pages):
            self._holders[page] -= 1
            if self._holders[page] == 0:
                if page in self._digest_of:
                    self._idle[page] = None
                else:
                    heapq.heappush(self._empty, page)

    def _take(self) -> int:
        if not self._empty:
            self.forget(self._digest_of[next(iter(self._idle))])
        page = heapq.heappop(self._empty)
        self._holders[page] = 1
        return page
