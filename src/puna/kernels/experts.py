"""Gathering the tokens of each expert."""

from dataclasses import dataclass
from functools import cache

from puna.graph import ops
from puna.jit.arithmetic import minimum
from puna.jit.control import loop
from puna.jit.pointers import Floats, Longs, Pointer
from puna.jit.types import i64
from puna.jit.values import Index, Variable, as_index
from puna.kernels.tasks import Task, TaskKernel, row_of, task_kernel

# Rows that are multiplied by one panel at a time. Their activations should stay in the second-level cache.
RUN_ROWS = 132


@dataclass(frozen=True)
class Grouping:
    """64-bit words: the count of runs, (expert, first place, rows) for each, then the row at each place."""

    op: ops.Route
    max_tokens: int

    @property
    def max_runs(self) -> int:
        return self.op.experts + self.max_tokens * self.op.used // RUN_ROWS

    @property
    def size(self) -> int:
        return 8 * (1 + 3 * self.max_runs + self.max_tokens * self.op.used)

    def run(self, words: Pointer, index: Index) -> Pointer:
        return words + (1 + 3 * index)

    def order(self, words: Pointer) -> Pointer:
        return self.run(words, self.max_runs)


@cache
def group_by_expert(grouping: Grouping) -> TaskKernel:
    """A single task: a counting sort of the rows `token * used + rank` by their expert."""
    experts, used = grouping.op.experts, grouping.op.used

    @task_kernel("group", 8 * experts)
    def kernel(task: Task, out: Longs, routing: Floats, tokens: Longs) -> None:
        tallies = task.scratch.view(i64)

        def tally_of(row: Index) -> Pointer:
            return tallies + as_index(row_of(routing, row // used, 2 * used)[row % used])

        for expert in loop(experts):
            tallies[expert] = 0
        for row in loop(tokens[0] * used):
            tally_of(row)[0] += 1
        runs, placed = Variable(0), Variable(0)
        for expert in loop(experts):
            end = placed + tallies[expert]
            for first in loop(placed, end, RUN_ROWS):
                run = grouping.run(out, runs)
                run[0], run[1], run[2] = expert, first, minimum(end - first, RUN_ROWS)
                runs += 1
            tallies[expert] = placed  # From here on, the expert's next free place.
            placed.set(end)
        for row in loop(tokens[0] * used):
            place = tally_of(row)
            grouping.order(out)[place[0]] = row
            place[0] += 1
        out[0] = runs

    return kernel
