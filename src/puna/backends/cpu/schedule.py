"""Orders kernel calls into stages, and lets buffers whose lives do not overlap share memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate
from puna.backends.cpu.pool import BoundCall
from puna.backends.cpu.worker import MOST_TASKS
from puna.errors import UnsupportedError
from puna.graph import ops
from puna.graph.tensor import Tensor
from puna.jit.types import LANES
from puna.kernels.tasks import TaskKernel, rounded_up, row_stride


@dataclass(eq=False)
class Buffer:
    """Memory that one call writes and later ones read."""

    size: int
    lasting: bool = False  # It outlives the step, and so gets memory of its own.
    written: int = -1  # These two are stages.
    last_read: int = -1
    address: int = 0


Argument = int | Buffer | NDArray[Any]


def padded_row(values: Sequence[float] | NDArray[np.float32]) -> NDArray[np.float32]:
    """Kernels read whole vectors."""
    row = np.zeros(row_stride(len(values)) + 2 * LANES, np.float32)
    row[: len(values)] = values
    return row


def values_of(constant: Tensor) -> NDArray[np.float32]:
    assert isinstance(constant.op, ops.Parameter)
    return np.tile(constant.op.vector.to_floats(), constant.op.repeat).copy()  # Not a view of the file.


@dataclass(frozen=True)
class Tasks:
    """`ceil(n / grain) * repeat` tasks, where `n` is the word that `count` points to, or else 1."""

    count: Argument | None = None
    repeat: int = 1
    grain: int = 1
    most: int = 1  # The largest that `n` can be.


class Schedule:
    def __init__(self) -> None:
        self._stages: dict[int, list[tuple[TaskKernel, Tasks, Sequence[Argument]]]] = defaultdict(list)
        self._buffers: list[Buffer] = []
        self.arrays: list[NDArray[Any]] = []  # What the calls point to, which must live as long as they do.

    def add(self, kernel: TaskKernel, tasks: Tasks, out: Buffer, *arguments: Argument) -> Buffer:
        """Put a call in the first stage at which its inputs are ready."""
        inputs = [each for each in (*arguments, tasks.count) if isinstance(each, Buffer)]
        stage = 1 + max((each.written for each in inputs), default=-1)
        for each in inputs:
            each.last_read = max(each.last_read, stage)
        out.written = out.last_read = stage
        self._buffers.append(out)
        self.arrays += [each for each in arguments if isinstance(each, np.ndarray)]
        self._stages[stage].append((kernel, tasks, (out, *arguments)))
        if sum(-(-each.most // each.grain) * each.repeat for _, each, _ in self._stages[stage]) > MOST_TASKS:
            raise UnsupportedError(f"the model's {kernel.name} is too large for batches of this size")
        return out

    def place_buffers(self) -> NDArray[np.uint8]:
        """Give each passing buffer an address in the memory that this returns."""
        passing = sorted((each for each in self._buffers if not each.lasting), key=lambda each: each.written)
        total = 0
        latest: list[Buffer] = []  # The last user of each stretch of memory.
        for buffer in passing:
            over = [each for each in latest if each.size == buffer.size and each.last_read < buffer.written]
            if over:
                buffer.address = over[0].address
                latest.remove(over[0])
            else:
                buffer.address, total = total, total + rounded_up(buffer.size, 128)
            latest.append(buffer)
        memory = allocate(total + 128)  # A vector may reach past the last row.
        start = memory.ctypes.data
        for buffer in passing:
            buffer.address += start
        return memory

    def bind(self) -> list[list[BoundCall]]:
        """The stages, once every buffer has its address."""
        return [[_bind(*call) for call in self._stages[stage]] for stage in sorted(self._stages)]


def _bind(kernel: TaskKernel, tasks: Tasks, arguments: Sequence[Argument]) -> BoundCall:
    words = [_word(each) for each in arguments]
    if tasks.count is None:
        return BoundCall(kernel, words, tasks.repeat)
    return BoundCall(kernel, words, tasks.repeat, _word(tasks.count), tasks.grain)


def _word(argument: Argument) -> int:
    if isinstance(argument, int):
        return argument
    return argument.address if isinstance(argument, Buffer) else int(argument.ctypes.data)
