"""Kernels that fill a tensor a row at a time. Each task is one row."""

from functools import cache

from puna.formats.blocks import BlockFormat
from puna.jit.control import loop, vectors, when
from puna.jit.pointers import Bytes, Floats, Ints, Pointer
from puna.jit.types import LANES, f32, i8, i32, u8
from puna.jit.values import as_index
from puna.kernels.formula import Formula, RowScope
from puna.kernels.panels import FileBlock, unit_of
from puna.kernels.rounding import Rounding
from puna.kernels.tasks import Task, TaskKernel, row_of, task_kernel
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS


@cache
def compute_rows(formula: Formula, width: int, rounding: Rounding | None) -> TaskKernel:
    """A formula's rows, as floats or rounded to bytes."""

    @task_kernel("rows" if rounding is None else "round")
    def kernel(task: Task, out: Bytes) -> None:
        value_at = RowScope(task.operands, task.index, width).evaluate(formula)
        if rounding is None:
            for column in loop(0, width, LANES):
                row_of(out.view(f32), task.index, width)[column] = value_at(column)
        else:
            rounding.write(out + task.index * rounding.row_bytes(width), width, value_at)

    return kernel


@cache
def embed_rows(format: BlockFormat, width: int) -> TaskKernel:
    """Each id's row of a table, read straight from the file. For a negative id, its own row of `given`."""

    @task_kernel("embed")
    def kernel(task: Task, out: Floats, table: Bytes, ids: Ints, given: Floats) -> None:
        row, id = row_of(out, task.index, width), as_index(ids[task.index])
        with when(id < 0):
            for column in loop(0, width, LANES):
                row[column] = row_of(given, task.index, width).vector(column)
        with when(id >= 0):
            read_row(row, table + id * format.row_bytes(width))

    def read_row(row: Pointer, stored: Pointer) -> None:
        if format.name in FLOAT_FORMATS:
            for column, count in vectors(width):
                row[column] = FLOAT_FORMATS[format.name](
                    stored.view(unit_of(format.size)).vector(column, count)
                )
            return
        for index in loop(width // format.columns):
            block = QUANTIZED_FORMATS[format.name](FileBlock(format, stored + index * format.size))
            for column in range(0, format.columns, LANES):
                # Every lane holds the same row, so the first lanes of four quads make one vector.
                a, b, c, d = (block.quad(column // 4 + place) for place in range(4))
                quads = a.shuffle([0, LANES], b).shuffle(range(4), c.shuffle([0, LANES], d))
                numbers = quads.view(i8 if block.largest is None else u8).to(i32) - block.bias
                group = column // block.group
                weights = block.scale() * block.group_scale(group).to(f32) * numbers.to(f32)
                if block.has_offset:
                    weights += block.offset() * block.group_offset(group).to(f32)
                (row + index * format.columns)[column] = weights

    return kernel
