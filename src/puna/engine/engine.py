"""The loop that runs requests together."""

import threading
import time
from collections.abc import Callable, Iterator
from itertools import islice

from puna.engine.request import Request
from puna.engine.scheduler import Scheduler
from puna.engine.stats import Stats
from puna.errors import CancelledError, InputError, PunaError
from puna.graph.batch import Backend
from puna.sampling.logits import Logits


class Engine:
    """It has no thread of its own. Of those that wait for results, one at a time runs a step for all."""

    def __init__(self, backend: Backend, stats: Stats) -> None:
        self._backend: Backend | None = backend
        self._stats = stats
        self.scheduler = Scheduler(backend.page_count, backend.max_tokens, backend.max_outputs, stats)
        self._turn = threading.Condition()
        self._stepper: int | None = None

    def submit(self, request: Request) -> None:
        """The request's tokens, and all that it will add, must fit in the cache."""
        self.scheduler.waiting.append(request)

    def run_until(self, ready: Callable[[], object]) -> None:
        me = threading.get_ident()
        while True:
            try:
                with self._turn:
                    self._turn.wait_for(lambda: ready() or self._stepper is None)
                    if ready():
                        return
                    if self._backend is None:
                        raise InputError("the model is closed")
                    self._stepper, backend = me, self._backend
                self._step(backend)
            finally:
                with self._turn:
                    if self._stepper == me:
                        self._stepper = None
                        self._turn.notify_all()

    def close(self) -> None:
        with self._turn:
            backend, self._backend = self._backend, None
            self._turn.wait_for(lambda: self._stepper is None)
        if backend is not None:
            backend.close()

    def _step(self, backend: Backend) -> None:
        began = time.perf_counter()
        try:
            step = self.scheduler.schedule()
            rows: Iterator[Logits] = iter(backend.run(list(step.values())) if step else ())
            for request, chunk in step.items():
                self.scheduler.record(request, chunk)
                length = len(request.tokens)
                for logits in islice(rows, chunk.outputs):
                    _deliver(request, logits)
                self._stats.generated_tokens += len(request.tokens) - length
            self.scheduler.retire()
        except BaseException:
            # KeyboardInterrupt can land anywhere, and leave the bookkeeping half done.
            self.scheduler.start_over()
            raise
        self._stats.steps += bool(step)
        self._stats.step_seconds += time.perf_counter() - began


def _deliver(request: Request, logits: Logits) -> None:
    if request.done:
        return
    try:
        request.receive(logits)
        request.wanted += 1
    except PunaError as error:
        request.fail(error)  # It alone fails, and not the others in its step.
    except BaseException:
        request.fail(CancelledError("the request was interrupted while it took a token"))
        raise
