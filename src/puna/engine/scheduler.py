"""Which tokens run in the next step."""

import time

from puna.engine.request import Request
from puna.engine.stats import Stats
from puna.graph.batch import PAGE_TOKENS, Chunk
from puna.memory.pages import PagePool


class Scheduler:
    """First come, first served. When pages run out, the newest request gives up its own and waits."""

    def __init__(self, page_count: int, max_tokens: int, max_outputs: int, stats: Stats) -> None:
        self.pool = PagePool(page_count)
        self.requests: list[Request] = []  # In order of arrival. Any thread may append to it.
        self._running = 0  # So many of the first hold pages.
        self._max_tokens, self._max_outputs, self._stats = max_tokens, max_outputs, stats

    def schedule(self) -> dict[Request, Chunk]:
        self.retire()
        self._make_room()
        if self._running < len(self.requests):
            self._admit()
        step: dict[Request, Chunk] = {}
        tokens, outputs = self._max_tokens, self._max_outputs
        # Replies in progress go first, so that a long prompt slows them and does not freeze them.
        for request in sorted(self.requests[: self._running], key=lambda each: each.pending > 1):
            chunk = request.next_chunk(tokens, outputs)
            if chunk.tokens:
                step[request] = chunk
                tokens, outputs = tokens - len(chunk.tokens), outputs - chunk.outputs
        return step

    def record(self, request: Request, chunk: Chunk) -> None:
        request.stored += len(chunk.tokens)
        self.pool.publish(request.table, request.tokens, request.stored)

    def retire(self) -> None:
        for request in self.requests[: self._running]:
            if request.done:
                self.requests.remove(request)
                self._running -= 1
                self.pool.close(request.table)

    def start_over(self) -> None:
        """Forget every page. The requests lose no result, only the time to compute their pages again."""
        self._running, self.pool = 0, PagePool(self.pool.count)

    def _make_room(self) -> None:
        for index, request in enumerate(self.requests[: self._running]):
            while index < self._running and not self.pool.grow(request.table, len(request.tokens)):
                self._running -= 1
                self.pool.close(self.requests[self._running].table)
                self._stats.preemptions += 1

    def _admit(self) -> None:
        """Start requests while the step has room. Later ones wait, and may then find more in the cache."""
        pending = sum(request.pending for request in self.requests[: self._running])
        while self._running < min(len(self.requests), self._max_outputs) and pending < self._max_tokens:
            request = self.requests[self._running]
            if request.done:
                del self.requests[self._running]
                continue
            table = self.pool.open(request.tokens, reusable=request.wanted)
            if table is None:
                return
            request.table, request.stored = table, len(table.digests) * PAGE_TOKENS
            if request.started is None:
                request.started, request.cached = time.perf_counter(), request.stored
                self._stats.prompt_tokens += request.prompt_length
                self._stats.cached_tokens += request.cached
            self._running += 1
            pending += request.pending
