"""Choosing each token's experts."""

from functools import cache

from puna.graph import ops
from puna.jit.arithmetic import exp, fold, lanes_below, maximum
from puna.jit.control import loop
from puna.jit.pointers import Floats, Pointer
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Variable, as_index, constant, where, zeros
from puna.kernels.ranking import rank
from puna.kernels.tasks import Task, TaskKernel, row_of, row_stride, task_kernel

EXCLUDED = -3e38


@cache
def route(op: ops.Route) -> TaskKernel:
    """A task for each token. The bias is an operand."""
    stride = row_stride(op.experts)
    # A softmax keeps the order, and once normalized it has no need of the other experts.
    is_plain = op.gating == "softmax" and op.normalized and op.groups == 1 and not op.has_bias

    @task_kernel("route", 4 * 6 * stride)
    def kernel(task: Task, out: Floats, scores: Floats) -> None:
        odds, merits, allowed, worths, chosen, keys = (task.scratch.view(f32) + n * stride for n in range(6))
        scores, chosen, keys = row_of(scores, task.index, op.experts), chosen.view(i32), keys.view(i32)
        if not is_plain:
            _write_odds(op, scores, odds)
            for column in loop(0, op.experts, LANES):
                bias = Pointer.at(task.operands[0], f32).vector(column) if op.has_bias else zeros()
                merits[column] = odds.vector(column) + bias
            if op.groups > 1:
                _keep_best_groups(op, merits, allowed, worths, chosen, keys)
        rank(scores if is_plain else allowed if op.groups > 1 else merits, op.experts, chosen, keys, op.used)
        ids = row_of(out, task.index, 2 * op.used)
        weights, total = ids + op.used, Variable(constant(0, f32))
        for place in loop(op.used):
            ids[place] = chosen[place].to(f32)
            weights[place] = (
                exp(scores[chosen[place]] - scores[chosen[0]]) if is_plain else odds[chosen[place]]
            )
            total += weights[place]
        for place in loop(op.used if op.normalized else 0):
            weights[place] = weights[place] / total

    return kernel


def _write_odds(op: ops.Route, scores: Pointer, odds: Pointer) -> None:
    if op.gating == "sigmoid":
        for column in loop(0, op.experts, LANES):
            odds[column] = 1 / (1 + exp(-scores.vector(column)))
        return
    highest, total = Variable(constant(EXCLUDED, f32 * LANES)), Variable(zeros())
    for column in loop(0, op.experts, LANES):
        highest.set(
            maximum(where(lanes_below(op.experts - column), scores.vector(column), EXCLUDED), highest)
        )
    peak = fold(highest, maximum)
    for column in loop(0, op.experts, LANES):
        odds[column] = weights = where(lanes_below(op.experts - column), exp(scores.vector(column) - peak), 0)
        total += weights
    whole = fold(total)
    for column in loop(0, op.experts, LANES):
        odds[column] = odds.vector(column) / whole


def _keep_best_groups(
    op: ops.Route, merits: Pointer, allowed: Pointer, worths: Pointer, best: Pointer, keys: Pointer
) -> None:
    size = op.experts // op.groups
    for group in loop(op.groups):
        members, worth = merits + group * size, Variable(constant(0, f32))
        rank(members, size, best, keys, op.group_best)
        for member in loop(op.group_best):
            worth += members[best[member]]
        worths[group] = worth
    rank(worths, op.groups, best, keys, op.groups_used)
    for expert in loop(op.experts):
        allowed[expert] = EXCLUDED
    for place in loop(op.groups_used):
        first = as_index(best[place]) * size
        for expert in loop(first, first + size):
            allowed[expert] = merits[expert]
