"""Which tokens run in the next step."""

import time

from puna.engine.cache import Cache
from puna.engine.request import Request
from puna.engine.sharing import Pace, follows, in_turn
from puna.engine.stats import Stats
from puna.errors import PunaError
from puna.graph.batch import Backend, Chunk

# Guesses are nearly free only while a step waits for memory, and not for arithmetic.
MOST_GUESSING_REQUESTS = 2


class Scheduler:
    """First come, first served. When pages run out, the newest request gives up its own and waits."""

    def __init__(self, backend: Backend, stats: Stats) -> None:
        self.cache, self.pace = Cache(backend), Pace()
        self.requests: list[Request] = []  # In order of arrival. Any thread may append to it.
        self._running = 0  # So many of the first hold pages.
        self._max_tokens, self._max_outputs, self._stats = backend.max_tokens, backend.max_outputs, stats

    def schedule(self) -> dict[Request, Chunk]:
        self.retire()
        self._make_room()
        if self._running < len(self.requests):
            self._admit()
        step: dict[Request, Chunk] = {}
        tokens, outputs = self._max_tokens, self._max_outputs

        def add(request: Request, leaving: int = 0) -> None:
            nonlocal tokens, outputs
            chunk = request.next_chunk(tokens - leaving, outputs, self._guesses(request, outputs))
            if scales := request.history.scales:
                chunk = chunk._replace(scales=scales)
            if chunk.tokens:
                step[request] = self.cache.tails.place(request.history, chunk)
                tokens, outputs = tokens - len(chunk.tokens), outputs - chunk.outputs

        running = [each for each in self.requests[: self._running] if not each.done]
        prompts = [each for each in running if each.pending > 1 + each.repeats]
        for request in running:
            if request.pending <= 1 + request.repeats:
                add(request)
        if prompts and any(each.watched and each is not prompts[0] for each in running):
            tokens = min(tokens, max(self.pace.tokens, prompts[0].pending if prompts[0].is_whole else 0))
        for request, leaving in in_turn(prompts, tokens):
            add(request, leaving)
        return step

    def record(self, request: Request, chunk: Chunk, right: int) -> None:
        request.catch_up()
        self.cache.record(request.history, chunk, right)
        request.repeats = chunk.first_slot + right - request.history.stored

    def retire(self) -> None:
        cache = self.cache
        for request in self.requests[: self._running]:
            if request.done:
                cache.parked[request.history] = None
                self.requests.remove(request)
                self._running -= 1
        for history in [each for each in cache.parked if not each.kept]:
            if not any(request.history is history for request in self.requests):
                del cache.parked[history]
                cache.discard(history)

    def start_over(self) -> None:
        """Forget every page. The requests lose no result, only the time to fill their pages again."""
        self.cache.start_over([request.history for request in self.requests])
        self._running = 0

    def _make_room(self) -> None:
        for index, request in enumerate(self.requests[: self._running]):
            try:
                if index < self._running:
                    request.tend(self.cache)
            except PunaError as error:
                request.fail(error)
            while index < self._running and not request.done and not self.cache.grow(request.history):
                self._running -= 1
                self.cache.evict(self.requests[self._running].history)
                self._stats.preemptions += 1

    def _admit(self) -> None:
        """Start requests while there are pages. One waits while another computes its prefix."""
        requests, index = self.requests, self._running
        while index < len(requests) and self._running < self._max_outputs:
            request, place = requests[index], self._running
            if request.done:
                self.cache.parked[request.history] = None
                del requests[index]
                continue
            if request.history.kept or not any(follows(request, leader) for leader in requests[:place]):
                if not self._bring_in(request):
                    return
                requests[place : index + 1] = [request, *requests[place:index]]
                self._running += 1
            index += 1

    def _bring_in(self, request: Request) -> bool:
        history = request.history
        if any(each.history is history for each in self.requests[: self._running]):
            return False  # That one was cancelled a moment ago.
        if request.started is None:
            request.begin(self.cache)
        request.catch_up()
        if not self.cache.bring_in(history, min(request.reusable, request.wanted_slot)):
            return False
        self.cache.parked.pop(history, None)
        if request.started is None:
            request.started, request.cached = time.perf_counter(), history.stored
            self._stats.prompt_tokens += request.prompt_length
            self._stats.cached_tokens += request.cached
        return True

    def _guesses(self, request: Request, outputs: int) -> list[int]:
        if request.pending != 1 + request.repeats or len(self.requests) > MOST_GUESSING_REQUESTS:
            return []
        guesses = request.guess(outputs // self._running - 1)
        return guesses if guesses and self.cache.has_room(request.history, len(guesses)) else []
