"""Attention of many heads to one cached row for each token, whose last columns are also its value.

Each lane of a vector is one query: a head of a token. So no sum crosses lanes, and pages hold plain rows.
The context is cut into steps at fixed slots, and the steps are dealt out in turn to a few stripes. Each
stripe has a softmax of its own, and stripes merge in order. A lone token has too few queries to keep the
threads busy, so its stripes run as tasks of their own, which changes no bit.
"""

from dataclasses import replace
from functools import cache

from puna.graph import ops
from puna.jit.arithmetic import minimum
from puna.jit.control import loop, when
from puna.jit.pointers import Bytes, Floats, Ints, Longs, Pointer
from puna.jit.types import LANES, f32
from puna.jit.values import Value
from puna.kernels.kv_cache import CacheLayout, Segment
from puna.kernels.latent_queries import STEP, STRIPES, Queries, scratch_bytes, state_floats
from puna.kernels.tasks import Task, TaskKernel, task_kernel

MOST_SPREAD = 8  # More segments than this are work enough for all threads.


def tasks_of_a_segment(op: ops.Attention) -> int:
    return -(-op.heads // LANES) * STRIPES


def stripes_bytes(op: ops.Attention) -> int:
    return 4 * MOST_SPREAD * tasks_of_a_segment(op) * state_floats(op)


@cache
def attend_in_stripes(layout: CacheLayout, op: ops.Attention) -> TaskKernel:
    """A task is one stripe for one vector of a lone token's heads. Other segments leave theirs idle."""

    @task_kernel("attention", scratch_bytes(op))
    def kernel(
        task: Task, stripes: Floats, tensor: Floats, cache: Bytes, count: Longs, segments: Ints, pages: Ints
    ) -> None:
        segment = _segment(layout, op, task, cache, count, segments, pages)
        queries, stripe = (
            Queries(segment, op, segment.share // STRIPES, task.scratch),
            segment.share % STRIPES,
        )
        with when(_is_spread(segment, count) & (stripe * STEP <= segment.first_slot)):
            queries.begin(tensor)
            queries.attend(stripe, stripes + task.index * state_floats(op))

    return kernel


@cache
def attend_and_merge(layout: CacheLayout, op: ops.Attention) -> TaskKernel:
    """A segment's tasks take its vectors in turn, and compute the stripes that are not done yet."""
    shares = tasks_of_a_segment(op)

    @task_kernel("attention", scratch_bytes(op))
    def kernel(
        task: Task, out: Floats, tensor: Floats, cache: Bytes, count: Longs, segments: Ints, pages: Ints
    ) -> None:
        segment = _segment(layout, op, task, cache, count, segments, pages)
        done = Pointer.at(task.operands[0], f32) + task.index * state_floats(op)
        # A lone token's vector falls to the task that had its first stripe.
        first = segment.share % STRIPES * (shares // STRIPES) + segment.share // STRIPES
        for number in loop(first, (segment.tokens * op.heads + (LANES - 1)) // LANES, shares):
            queries, is_spread = Queries(segment, op, number, task.scratch), _is_spread(segment, count)
            queries.clear(queries.merged)
            with when(~is_spread):
                queries.begin(tensor)
            for stripe in loop(minimum((queries.end + (STEP - 1)) // STEP, STRIPES)):
                with when(is_spread):
                    queries.merge(done + stripe * state_floats(op))
                with when(~is_spread):
                    queries.attend(stripe, queries.stripe)
                    queries.merge(queries.stripe)
            queries.finish(out)

    return kernel


def _segment(
    layout: CacheLayout, op: ops.Attention, task: Task, cache: Pointer, count: Pointer, *lists: Pointer
) -> Segment:
    """A segment's tasks are neighbours here, so that the idle ones lie evenly among the others."""
    shares, (segments, pages) = tasks_of_a_segment(op), lists
    renumbered = replace(task, index=task.index % shares * count[0] + task.index // shares)
    return Segment(layout, renumbered, cache, count, segments, pages, shares)


def _is_spread(segment: Segment, count: Pointer) -> Value:
    return segment.tokens.equals(1) & (count[0] <= MOST_SPREAD)
