"""The native loop in which threads share out a program's tasks.

A program is a list of calls, grouped in stages. Threads claim tasks from one shared cursor, and
whoever finishes a stage's last task opens the next stage. So threads wait for work, never for
each other: one that is slow takes less, and one that is asleep or descheduled is not missed.
"""

from enum import IntEnum

from puna.jit.arithmetic import maximum, minimum
from puna.jit.control import leave, loop, ticks, when, while_
from puna.jit.pointers import Bytes, Int, Longs, Pointer
from puna.jit.trace import target
from puna.jit.values import Value, Variable, as_index, where


class Call(IntEnum):
    """The 64-bit words of one call. It has `ceil(*COUNT / GRAIN) * REPEAT` tasks."""

    KERNEL = 0
    ARGUMENTS = 1
    COUNT = 2
    GRAIN = 3
    REPEAT = 4
    STAGE_END = 5  # The index of the next stage's first call.
    FIRST_TASK = 6  # These two are written when the stage opens.
    END_TASK = 7
    TICKS = 8  # A stage's first call gathers the time that the stage takes.


class Shared(IntEnum):
    """The 64-bit words that the threads share. The two that they fight over have a cache line each."""

    CURSOR = 0  # The stage's first call, its count of tasks, and how many are taken.
    UNFINISHED = 16
    OPENED_AT = 17
    CALLS = 32
    CALL_COUNT = 33
    THREADS = 34
    YIELD = 35  # The address of the system's function that gives up the core.
    CLOSING = 36


SHARED_WORDS = 40
TAKEN_BITS, COUNT_BITS = 25, 22
MOST_TASKS, MOST_CALLS = 2**COUNT_BITS - 1, 2**16 - 1
IDLE = MOST_CALLS << TAKEN_BITS + COUNT_BITS
# A waiting thread spins, then yields its core, and after a millisecond or so without a program, sleeps.
SPINS, YIELDS = 200, 2000


def _call(shared: Pointer, index: Value) -> Pointer:
    return Pointer.at(shared[Shared.CALLS], shared.element) + index * len(Call)


def _open_stage(shared: Pointer, first_call: Value) -> None:
    """Publish the first stage from `first_call` on that has any task, or else that the program is done."""
    stage, index, tasks = Variable(first_call), Variable(first_call), Variable(0)
    for _ in while_(lambda: tasks.equals(0) & (index < shared[Shared.CALL_COUNT])):
        stage.set(index)
        end = _call(shared, stage)[Call.STAGE_END]
        for _ in while_(lambda: index < end):
            call = _call(shared, index)
            count, grain = Pointer.at(call[Call.COUNT], shared.element)[0], call[Call.GRAIN]
            call[Call.FIRST_TASK] = tasks
            tasks += (count + grain - 1) // grain * call[Call.REPEAT]
            call[Call.END_TASK] = tasks
            index += 1
    shared[Shared.UNFINISHED], shared[Shared.OPENED_AT] = tasks, ticks()
    cursor = (stage << COUNT_BITS | tasks) << TAKEN_BITS
    (shared + Shared.CURSOR).release(where(tasks > 0, cursor, IDLE))


def _split(cursor: Value) -> tuple[Value, Value, Value]:
    return cursor >> TAKEN_BITS + COUNT_BITS, cursor >> TAKEN_BITS & MOST_TASKS, cursor & 2**TAKEN_BITS - 1


def _claim_and_run(shared: Pointer, share: Value, scratch: Pointer) -> None:
    # The stage may have changed since the share was chosen. Then this claims tasks of the new one.
    stage, count, first = _split((shared + Shared.CURSOR).fetch_add(share))
    end = minimum(first + share, count)
    with when(first < end):
        stage_end = _call(shared, stage)[Call.STAGE_END]
        for index in loop(stage, stage_end):
            call = _call(shared, index)
            start = call[Call.FIRST_TASK]
            low, high = maximum(first, start), minimum(end, call[Call.END_TASK])
            with when(low < high):
                Pointer.at(call[Call.KERNEL]).call(call[Call.ARGUMENTS], low - start, high - start, scratch)
        with when((shared + Shared.UNFINISHED).fetch_add(first - end).equals(end - first)):
            _call(shared, stage)[Call.TICKS] += ticks() - shared[Shared.OPENED_AT]
            _open_stage(shared, stage_end)


def work(shared: Longs, scratch: Bytes, leads: Int) -> None:
    """The leader starts the program and returns when it is done. The others return when long idle."""
    with when(leads > 0):
        _open_stage(shared, as_index(0))
    waited = Variable(0)
    for _ in while_(lambda: waited >= 0):
        stage, count, taken = _split((shared + Shared.CURSOR).acquire())
        with when(taken < count):
            # Large shares first keep memory streaming, and small ones last let all finish together.
            _claim_and_run(shared, maximum((count - taken) // (2 * shared[Shared.THREADS]), 1), scratch)
            waited.set(0)
        may_leave = (leads > 0) | (waited > SPINS + YIELDS) | ((shared + Shared.CLOSING).acquire() > 0)
        with when(stage.equals(MOST_CALLS) & may_leave):
            leave()
        with when(taken >= count):
            waited += 1
            target().pause()
            with when(waited > SPINS):
                Pointer.at(shared[Shared.YIELD]).call()
