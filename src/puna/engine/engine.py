"""The loop that runs requests together."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from puna.engine.request import Request
from puna.engine.scheduler import Scheduler
from puna.engine.stats import Stats
from puna.errors import CancelledError, InputError
from puna.graph.batch import Backend, Chunk
from puna.sampling.logits import Logits


class Engine:
    """It has no thread of its own. Of those that wait for results, one at a time runs a step for all.

    A signal handler or KeyboardInterrupt may break in anywhere.
    """

    def __init__(self, backend: Backend, stats: Stats) -> None:
        self._backend, self._stats = backend, stats
        self.scheduler = Scheduler(backend, stats)
        self._lock = threading.RLock()
        # One for each thread that waits. A Condition would do, but an interrupt can leave its lock astray.
        self._alarms: list[SimpleQueue[None]] = []
        self._stepper: int | None = None
        self.is_closed = self._step_unfinished = False

    def submit(self, request: Request) -> None:
        """The request's tokens, and all that it will add, must fit in the cache."""
        self.scheduler.requests.append(request)

    def run_until(self, ready: Callable[[], object]) -> None:
        me = threading.get_ident()
        if self._stepper == me:
            raise InputError(
                "the model cannot be used within its own step, as by a callback or a signal handler"
            )
        while not ready():
            try:
                with self._lock:
                    if self.is_closed:
                        raise InputError("the model is closed")
                    if self._stepper is None:
                        self._stepper = me
                if self._stepper == me:
                    self._step()
                else:
                    self._wait_for_step()
            finally:
                if self._stepper == me:
                    self._stepper = None
                    self._announce()

    def finish(self, request: Request) -> None:
        """Run until a submitted request is done, and raise its error if it failed."""
        self.run_until(lambda: request.done)
        if request.error is not None:
            raise request.error

    def run(self, request: Request) -> None:
        """Submit and finish a request. If that is interrupted, the request is cancelled."""
        try:
            self.submit(request)
            self.finish(request)
        finally:
            request.done = True

    def outlast_step(self, request: Request) -> None:
        """Wait for any step of another thread that may still be working on a request that is done."""
        steps = self._stats.steps
        while self._stepper not in (None, threading.get_ident()) and self._stats.steps == steps:
            if request not in self.scheduler.requests:
                break
            self._wait_for_step()

    def occupancy(self) -> tuple[list[int], int]:
        """How many sequences hold each page, and how many pages only remember a prefix."""
        with self._lock:
            if self._stepper is None and not self._step_unfinished:  # Otherwise a step will see to it.
                self._step_unfinished = True
                self.scheduler.retire()
                self._step_unfinished = False
        return self.scheduler.cache.pool.occupancy()

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
        # Under a signal handler that interrupts a step, that step's end closes the back end.
        while self._stepper not in (None, threading.get_ident()):
            self._wait_for_step()
        self._announce()

    def _announce(self) -> None:
        with self._lock:
            while self._alarms:
                self._alarms.pop().put(None)
            if self.is_closed and self._stepper is None:
                self._backend.close()

    def _wait_for_step(self) -> None:
        self._alarms.append(alarm := SimpleQueue[None]())
        if self._stepper is not None:
            with suppress(Empty):
                alarm.get(timeout=1)  # An interrupted thread may never announce its step's end.

    def _step(self) -> None:
        began, stats = time.perf_counter(), self._stats
        if self._step_unfinished:  # Its bookkeeping may be half done.
            self.scheduler.start_over()
        self._step_unfinished = True
        if step := self.scheduler.schedule():
            rows, row, state = self._backend.run(list(step.values())), 0, 0
            self.scheduler.pace.learn(
                sum(len(each.tokens) for each in step.values()), time.perf_counter() - began
            )
            for request, chunk in step.items():
                if chunk.states:
                    request.receive_states(chunk, self._backend, state)
                self.scheduler.record(
                    request, chunk, self._deliver_chunk(request, chunk, rows[row : row + chunk.outputs])
                )
                row, state = row + chunk.outputs, state + (0 if chunk.encoded else len(chunk.selected))
            self.scheduler.retire()
            stats.plans_reused += stats.steps > 0
            stats.steps += 1
        stats.step_seconds += time.perf_counter() - began
        self._step_unfinished = False

    def _deliver_chunk(self, request: Request, chunk: Chunk, rows: Logits) -> int:
        """How many of the chunk's tokens stand. A wrong guess falls, with all that follow it."""
        if chunk.picked:  # Its rows are of use only together, and its keys never again.
            if not request.done:
                self._deliver(request, rows)
            return 0
        known, standing = min(request.pending, len(chunk.tokens)), len(chunk.tokens) - chunk.outputs
        for logits in rows:
            if request.done or request.tokens[request.wanted] != chunk.tokens[standing]:
                break
            self._deliver(request, logits)
            standing += 1
        if known < len(chunk.tokens):
            for counts in (request, self._stats):
                counts.drafted_tokens += len(chunk.tokens) - known
                counts.accepted_tokens += max(standing - known, 0)
        return standing

    def _deliver(self, request: Request, logits: Logits) -> None:
        length = len(request.tokens)
        try:
            request.receive(logits)
            request.wanted += 1
        except Exception as error:  # Perhaps from a user's callback.
            request.fail(error)  # It alone fails, and not the others in its step.
        except BaseException:
            if len(request.tokens) > length:  # Until then, it can simply be given these logits again.
                request.fail(CancelledError("the reply was interrupted while it took a token"))
            raise
        self._stats.generated_tokens += len(request.tokens) - length
