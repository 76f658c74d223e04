"""Rotary position embedding. Each task is one token."""

from functools import cache

from puna.graph import ops
from puna.jit.arithmetic import cos_and_sin, fma
from puna.jit.control import loop, vectors
from puna.jit.pointers import Floats, Ints, Pointer
from puna.jit.types import LANES, f32, f64
from puna.jit.values import Value
from puna.kernels.tasks import Task, TaskKernel, rounded_up, row_of, task_kernel


def column_frequencies(rope: ops.Rope) -> list[float]:
    """A frequency for each turned column. The first of a pair has it negated, which negates its sine."""
    if rope.halves:
        return [-each for each in rope.frequencies] + list(rope.frequencies)
    return [signed for each in rope.frequencies for signed in (-each, each)]


def turns_width(rope: ops.Rope) -> int:
    """A token's turns are the cosines of its columns, then their sines, each padded to whole vectors."""
    return 2 * rounded_up(2 * len(rope.frequencies), LANES)


def write_turns(turns: Pointer, width: int, frequencies: Pointer, position: Value, magnitude: float) -> None:
    for column in loop(0, width // 2, LANES):
        cos, sin = cos_and_sin(frequencies.vector(column).to(f64) * position.to(f64))
        turns[column], turns[width // 2 + column] = (cos * magnitude).to(f32), (sin * magnitude).to(f32)


def turn_head(rope: ops.Rope, x: Pointer, turned: Pointer, turns: Pointer) -> None:
    pairs, cos, sin = len(rope.frequencies), turns, turns + turns_width(rope) // 2
    # (first column, columns, where their partners start)
    stretches = [(0, pairs, pairs), (pairs, pairs, 0)] if rope.halves else [(0, 2 * pairs, 0)]
    for start, length, partner in stretches:
        for column, count in vectors(length):
            others = x.vector(partner + column, count)
            if not rope.halves:
                others = others.shuffle(lane ^ 1 for lane in range(LANES))
            at = start + column
            turned.store(
                at, fma(x.vector(at, count), cos.vector(at, count), others * sin.vector(at, count)), count
            )
    for column, count in vectors(rope.head_size - 2 * pairs):
        turned.store(2 * pairs + column, x.vector(2 * pairs + column, count), count)


@cache
def compute_turns(width: int, magnitude: float) -> TaskKernel:
    @task_kernel("turns")
    def kernel(task: Task, out: Floats, frequencies: Floats, positions: Ints) -> None:
        write_turns(row_of(out, task.index, width), width, frequencies, positions[task.index], magnitude)

    return kernel


@cache
def rotate(rope: ops.Rope, width: int) -> TaskKernel:
    @task_kernel("rope")
    def kernel(task: Task, out: Floats, tensor: Floats, turns: Floats) -> None:
        x, turned = row_of(tensor, task.index, width), row_of(out, task.index, width)
        own_turns = row_of(turns, task.index, turns_width(rope))
        for head in loop(0, width, rope.head_size):
            turn_head(rope, x + head, turned + head, own_turns)

    return kernel
