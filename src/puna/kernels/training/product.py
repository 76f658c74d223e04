"""The one matrix product behind a layer's result, its input's gradient and its weights' gradient."""

from functools import cache
from typing import NamedTuple

from puna.formats.blocks import BlockFormat
from puna.jit.arithmetic import fma, minimum
from puna.jit.control import loop, tiles, when
from puna.jit.pointers import Bytes, Floats, Int, Longs, Pointer
from puna.jit.trace import target
from puna.jit.types import LANES, f32
from puna.jit.values import Index, Value, Variable, as_index, zeros
from puna.kernels.tasks import Task, TaskKernel, task_kernel
from puna.kernels.training.tiles import SIDE, Matrix

MOST_RUN = 528  # Rows in a task. A multiple of every tile's.
MOST_TILE_ROWS = 8  # Twelve fit AVX-512's registers, but are slower on Zen 4.
STRETCH = 768  # Lines of a panel that are unpacked at a time.


class Strided(NamedTuple):
    """A left operand. It is read a number at a time, so transposing it only swaps the steps."""

    start: Pointer
    row_step: Index
    column_step: Index


def clear(panel: Pointer, lines: Index) -> None:
    for place in loop(0, lines * SIDE, LANES):
        panel[place] = zeros()


def add_product(
    sums: Pointer, left: Strided, panel: Pointer, rows: Index, depth: Index, width: Index = SIDE
) -> None:
    """`sums += left @ panel`, where both have lines of 32 floats. Each sum takes its terms in order."""
    tile = target().float_tile
    lanes = range(0, tile.vectors * LANES, LANES)
    for first, size in tiles(as_index(rows), [min(tile.tokens, MOST_TILE_ROWS), 4, 2]):
        starts = [left.start + (first + r) * left.row_step for r in range(size)]
        for column in loop(0, width, tile.vectors * LANES):
            corner = sums + (first * SIDE + column)
            totals = [[Variable(corner.vector(r * SIDE + lane)) for lane in lanes] for r in range(size)]
            for line, count in tiles(as_index(depth), [2]):
                for step in range(count):
                    factors = [(panel + column).vector((line + step) * SIDE + lane) for lane in lanes]
                    for start, row in zip(starts, totals, strict=True):
                        number = start[(line + step) * left.column_step].splat()
                        for factor, total in zip(factors, row, strict=True):
                            total.set(fma(factor, number, total))
            for r, row in enumerate(totals):
                for lane, total in zip(lanes, row, strict=True):
                    corner[r * SIDE + lane] = total


@cache
def product(format: BlockFormat, *, left_transposed: bool, right_transposed: bool) -> TaskKernel:
    """`out = left @ right`, or with `adds`, `out +=`. A task is 32 columns of `run` rows."""
    name = f"left{'.T' * left_transposed} @ {format.name}{'.T' * right_transposed}"

    @task_kernel(name, 4 * SIDE * (MOST_RUN + STRETCH + SIDE))
    def kernel(
        task: Task, out: Floats, out_stride: Int, left: Floats, left_stride: Int, right: Bytes,
        right_row_bytes: Int, rows: Longs, depths: Longs, width: Int, run: Int, adds: Int,
    ) -> None:  # fmt: skip
        panels, depth = (width + (SIDE - 1)) // SIDE, depths[0]
        first, column = task.index // panels * run, task.index % panels * SIDE
        count, columns = minimum(rows[0] - first, run), minimum(width - column, SIDE)
        sums = task.scratch.view(f32)
        panel, spare = sums + SIDE * MOST_RUN, sums + SIDE * (MOST_RUN + STRETCH)
        shape = (width, depth) if right_transposed else (depth, width)
        matrix = Matrix(format, right, right_row_bytes, *shape)
        steps: tuple[Index, Index] = (1, left_stride) if left_transposed else (left_stride, 1)

        clear(sums, count)
        for start in loop(0, depth, STRETCH):
            lines = minimum(depth - start, STRETCH)
            for line in loop(0, lines, SIDE):
                corner = (column, start + line) if right_transposed else (start + line, column)
                matrix.unpack(*corner, panel + line * SIDE, spare, transposed=right_transposed)
            part = Strided(left + (first * steps[0] + start * steps[1]), *steps)
            add_product(sums, part, panel, count, lines, columns)
        for row in loop(count):
            _deliver(out + ((first + row) * out_stride + column), sums + row * SIDE, columns, adds > 0)

    return kernel


def _deliver(out: Pointer, sums: Pointer, count: Value, adds: Value) -> None:
    """Nothing past `count` is touched, since a weight's rows lie end to end."""
    for place, size in tiles(count, [LANES]):
        with when(adds):
            sums.store(place, sums.vector(place, size) + out.vector(place, size), size)
        out.store(place, sums.vector(place, size), size)
