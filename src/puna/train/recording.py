"""Kernel calls in a fixed order, and memory for their results."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate
from puna.backends.cpu.pool import BoundCall, Program
from puna.jit.isa import InstructionSet
from puna.kernels.tasks import TaskKernel, row_stride

Count: TypeAlias = NDArray[np.int64]  # One number, which kernels read when they run.


def count_of(number: int) -> Count:
    return np.array([number], np.int64)


class RowCount(NamedTuple):
    now: Count
    most: int


ONE_ROW = RowCount(count_of(1), 1)


@dataclass(eq=False)
class Buffer:
    rows: RowCount
    width: int
    is_lasting: bool = False  # Python reads or writes it between programs, so it shares no memory.
    offset: int = 0

    @property
    def stride(self) -> int:
        return row_stride(self.width)

    @property
    def size(self) -> int:
        return 4 * self.rows.most * self.stride


Argument: TypeAlias = int | Buffer | NDArray[Any]


class Call(NamedTuple):
    kernel: TaskKernel
    arguments: Sequence[Argument]
    tasks: Count
    repeat: int
    grain: int


class Recording:
    """The calls of a forward pass, and then those of its backward pass."""

    def __init__(self) -> None:
        self._passes: list[list[Call]] = [[]]

    def call(
        self, kernel: TaskKernel, *arguments: Argument, tasks: Count, repeat: int = 1, grain: int = 1
    ) -> None:
        """It has `ceil(tasks / grain) * repeat` tasks."""
        self._passes[-1].append(Call(kernel, arguments, tasks, repeat, grain))

    def by_rows(self, kernel: TaskKernel, rows: RowCount, width: int, *arguments: Argument) -> Buffer:
        """Call a kernel that fills a new buffer, with a task for each row."""
        out = Buffer(rows, width)
        self.call(kernel, out, *arguments, tasks=rows.now)
        return out

    def turn_back(self) -> None:
        self._passes.append([])

    def place_buffers(self) -> int:
        """A buffer takes the place of one whose last use is over. Returns the bytes that all need."""
        uses = [
            dict.fromkeys(each for each in call.arguments if isinstance(each, Buffer))
            for calls in self._passes
            for call in calls
        ]
        last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
        vacant, placed, total = defaultdict[int, list[int]](list), set[Buffer](), 0
        for time, buffers in enumerate(uses):
            for buffer in (each for each in buffers if each not in placed):
                placed.add(buffer)
                if vacant[buffer.size] and not buffer.is_lasting:
                    buffer.offset = vacant[buffer.size].pop()
                else:
                    buffer.offset, total = total, total + buffer.size
            for buffer in buffers:
                if last_use[buffer] == time and not buffer.is_lasting:
                    vacant[buffer.size].append(buffer.offset)
        self.memory = allocate(total + 128)  # A vector may reach past the last row.
        return total

    def compile(self, isa: InstructionSet) -> list[Program]:
        """A program for each pass. They point into this recording, which must outlive them."""
        return [Program([[self._bind(call)] for call in calls], isa) for calls in self._passes if calls]

    def view(self, buffer: Buffer) -> NDArray[np.float32]:
        floats = self.memory[buffer.offset :][: buffer.size].view(np.float32)
        return floats.reshape(-1, buffer.stride)[:, : buffer.width]

    def _bind(self, call: Call) -> BoundCall:
        words = [self._word(each) for each in call.arguments]
        return BoundCall(call.kernel, words, call.repeat, call.tasks.ctypes.data, call.grain)

    def _word(self, argument: Argument) -> int:
        if isinstance(argument, Buffer):
            return int(self.memory.ctypes.data) + argument.offset
        return argument if isinstance(argument, int) else int(argument.ctypes.data)
