"""The loop that runs requests together."""

import threading
import time
from collections.abc import Callable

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
        self._lock = threading.Lock()
        self._step_ended = threading.Condition(self._lock)
        self._waiters = 0
        self._stepper: int | None = None

    def submit(self, request: Request) -> None:
        """The request's tokens, and all that it will add, must fit in the cache."""
        self.scheduler.waiting.append(request)

    def run_until(self, ready: Callable[[], object]) -> None:
        me = threading.get_ident()
        while not ready():
            try:
                with self._lock:
                    if self._stepper is not None:
                        self._wait_for_step()
                        continue
                    if self._backend is None:
                        raise InputError("the model is closed")
                    self._stepper, backend = me, self._backend
                self._step(backend)
            finally:
                with self._lock:
                    if self._stepper == me:
                        self._stepper = None
                        if self._waiters:
                            self._step_ended.notify_all()

    def finish(self, request: Request) -> None:
        """Run until a submitted request is done, and raise its error if it failed."""
        self.run_until(lambda: request.done)
        if request.error is not None:
            raise request.error

    def close(self) -> None:
        with self._lock:
            backend, self._backend = self._backend, None
            while self._stepper is not None:
                self._wait_for_step()
        if backend is not None:
            backend.close()

    def _wait_for_step(self) -> None:
        self._waiters += 1
        try:
            self._step_ended.wait()
        finally:
            self._waiters -= 1

    def _step(self, backend: Backend) -> None:
        began = time.perf_counter()
        try:
            step = self.scheduler.schedule()
            rows = backend.run(list(step.values())) if step else ()
            row = 0
            for request, chunk in step.items():
                self.scheduler.record(request, chunk)
                length = len(request.tokens)
                for _ in range(chunk.outputs):
                    _deliver(request, rows[row])
                    row += 1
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
