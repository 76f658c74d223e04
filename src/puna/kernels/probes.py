"""Kernels that find the machine's two ceilings: reading memory, and multiplying bytes."""

from puna.jit.control import loop
from puna.jit.pointers import Int, Ints
from puna.jit.types import LANES, VECTOR_BYTES, i32
from puna.jit.values import Variable, zeros
from puna.kernels.tasks import Task, task_kernel

STREAMS = 4
DOT_CHAINS, DOT_DEPTH = 12, 8
DOT_OPERATIONS = 2 * VECTOR_BYTES * DOT_CHAINS * DOT_DEPTH  # In one turn.


@task_kernel("read memory", VECTOR_BYTES)
def read_memory(task: Task, memory: Ints, words: Int) -> None:
    """Each task reads `words` words."""
    total, stretch = Variable(zeros(i32)), words // STREAMS
    for offset in loop(0, stretch, LANES):
        for stream in range(STREAMS):
            place = memory + (task.index * words + stream * stretch + offset)
            place.prefetch(1024, level=2)
            total += place.vector()
    task.scratch.view(i32)[0] = total
