"""The threads that run programs."""

import ctypes
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate
from puna.backends.cpu.worker import IDLE, MOST_CALLS, SHARED_WORDS, Call, Shared, work
from puna.errors import OutOfMemoryError, UnsupportedError
from puna.jit.compiler import address_of, native
from puna.jit.isa import InstructionSet
from puna.kernels.tasks import TaskKernel

_ONE = np.ones(1, np.int64)


@dataclass(frozen=True)
class BoundCall:
    """A kernel with its arguments. It has `ceil(n / grain) * repeat` tasks, with `n` read from `count`."""

    kernel: TaskKernel
    arguments: Sequence[int]
    repeat: int = 1
    count: int = _ONE.ctypes.data
    grain: int = 1


class Program:
    """Stages of calls, in the form that `worker.py` reads. The calls of a stage may run at once."""

    def __init__(self, stages: Sequence[Sequence[BoundCall]], isa: InstructionSet) -> None:
        calls = [call for stage in stages for call in stage]
        if len(calls) >= MOST_CALLS:
            raise UnsupportedError(f"the model needs {len(calls)} kernel calls, and the most is {MOST_CALLS}")
        self._stages = stages
        self.scratch_bytes = max(call.kernel.scratch_bytes for call in calls)
        self._arguments = np.array([word for call in calls for word in call.arguments], np.int64)
        self._table = np.zeros((len(calls), len(Call)), np.int64)
        self.address, self.length = self._table.ctypes.data, len(calls)
        index, arguments = 0, self._arguments.ctypes.data
        for stage in stages:
            end = index + len(stage)
            for call in stage:
                kernel = address_of(call.kernel.run, isa)
                self._table[index, : Call.FIRST_TASK] = (
                    kernel,
                    arguments,
                    call.count,
                    call.grain,
                    call.repeat,
                    end,
                )
                index, arguments = index + 1, arguments + 8 * len(call.arguments)

    def take_ticks(self) -> Counter[str]:
        """Ticks of the CPU's clock since the last call, by the names of a stage's kernels."""
        ticks, first = Counter[str](), 0
        for stage in self._stages:
            name = ", ".join(dict.fromkeys(call.kernel.name for call in stage))
            ticks[name] += int(self._table[first, Call.TICKS])
            first += len(stage)
        self._table[:, Call.TICKS] = 0
        return ticks


class Pool:
    """The calling thread and `threads - 1` others. One program runs at a time."""

    def __init__(self, threads: int, scratch_bytes: int, isa: InstructionSet) -> None:
        self._work = native(work, isa)
        self._shared = allocate(8 * SHARED_WORDS).view(np.int64)
        self._shared[[Shared.CURSOR, Shared.THREADS, Shared.YIELD]] = IDLE, threads, _yield_address()
        self._scratch = allocate(scratch_bytes)
        self._lead = (self._shared.ctypes.data, self._scratch.ctypes.data, 1)
        self._program: Program | None = None
        self._alarms = [threading.Event() for _ in range(threads - 1)]
        helpers: list[threading.Thread] = []
        self.close = weakref.finalize(self, _dismiss, self._shared, self._alarms, helpers)
        for alarm in self._alarms:
            arguments = (self._work, self._shared, allocate(scratch_bytes), alarm)
            helper = threading.Thread(target=_help, args=arguments, name="puna-worker", daemon=True)
            try:
                helper.start()
            except RuntimeError:
                self.close()
                raise OutOfMemoryError(f"the system refuses to start {threads} threads") from None
            helpers.append(helper)

    def run(self, program: Program) -> None:
        if program is not self._program:
            assert program.scratch_bytes <= self._scratch.size
            self._shared[[Shared.CALLS, Shared.CALL_COUNT]] = program.address, program.length
            self._program = program
        for alarm in self._alarms:
            if not alarm.is_set():
                alarm.set()
        self._work(*self._lead)


def _help(
    work: Callable[..., None], shared: NDArray[np.int64], scratch: NDArray[np.uint8], alarm: threading.Event
) -> None:
    while alarm.wait():
        alarm.clear()
        if shared[Shared.CLOSING]:
            return
        work(shared.ctypes.data, scratch.ctypes.data, 0)


def _dismiss(
    shared: NDArray[np.int64], alarms: list[threading.Event], helpers: list[threading.Thread]
) -> None:
    shared[Shared.CLOSING] = 1
    for alarm in alarms:
        alarm.set()
    # The garbage collector may call this on any thread.
    if threading.current_thread() not in helpers:
        for helper in helpers:
            helper.join()


def _yield_address() -> int:
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value or 0
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
