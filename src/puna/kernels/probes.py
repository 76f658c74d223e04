"""Kernels that measure the machine: its clock, its memory and its byte products."""

from puna.jit.control import keep_order, loop, ticks
from puna.jit.pointers import Int, Ints, Longs
from puna.jit.trace import target
from puna.jit.types import LANES, VECTOR_BYTES, i32
from puna.jit.values import Variable, zeros
from puna.kernels.tasks import Task, task_kernel

STREAMS = 4
QUADS = 8


def read_clock(out: Longs) -> None:
    out[0] = ticks()


@task_kernel("read memory", VECTOR_BYTES)
def read_memory(task: Task, memory: Ints, words: Int) -> None:
    """Each task reads `words` words."""
    total, stretch = Variable(zeros(i32)), words // STREAMS
    for offset in loop(0, stretch, LANES):
        for stream in range(STREAMS):
            place = memory + (task.index * words + stream * stretch + offset)
            place.prefetch(1024)
            total += place.vector()
    task.scratch.view(i32)[0] = total


@task_kernel("multiply bytes", VECTOR_BYTES)
def multiply_bytes(task: Task, memory: Ints, turns: Int) -> None:
    """Each turn is a tile's products with QUADS quads of four-bit weights, from the first-level cache."""
    isa, (vectors, tokens) = target(), target().byte_tile
    totals = {(w, r): Variable(zeros(i32)) for w in range(vectors) for r in range(tokens)}
    for _ in loop(turns):
        dots = {cell: isa.byte_dot(isa, 15, total, None) for cell, total in totals.items()}
        for quad in range(QUADS):
            for (w, r), dot in dots.items():
                dot.add(memory.vector((quad * vectors + w) * LANES), memory[quad * tokens + r].splat())
        for cell, dot in dots.items():
            totals[cell].set(dot.result())
        keep_order()
    task.scratch.view(i32)[0] = sum(totals.values(), zeros(i32))
