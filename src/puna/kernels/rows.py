"""Kernels that fill a tensor a row at a time. Each task is one row."""

from functools import cache

from puna.formats.blocks import BlockFormat
from puna.graph import ops
from puna.jit.arithmetic import maximum
from puna.jit.control import loop, vectors, when
from puna.jit.pointers import Bytes, Floats, Ints, Pointer
from puna.jit.types import LANES, f32, i8, i32, u8
from puna.jit.values import as_index
from puna.kernels.formula import Formula, RowScope, scratch_floats
from puna.kernels.panels import FileBlock, unit_of
from puna.kernels.rounding import Rounding
from puna.kernels.tasks import Task, TaskKernel, row_of, task_kernel
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS


@cache
def compute_rows(formula: Formula, width: int, rounding: Rounding | None) -> TaskKernel:
    """A formula's rows, as floats or rounded to bytes."""

    @task_kernel("rows" if rounding is None else "round", 4 * (scratch_floats(formula, width) + LANES))
    def kernel(task: Task, out: Bytes) -> None:
        value_at = RowScope(task.operands, task.index, width, task.scratch.view(f32)).evaluate(formula)
        if rounding is None:
            for column in loop(0, width, LANES):
                row_of(out.view(f32), task.index, width)[column] = value_at(column)
        else:
            rounding.write(out + task.index * rounding.row_bytes(width), width, value_at)

    return kernel


@cache
def arrange(op: ops.Arrange, widths: tuple[int, ...]) -> TaskKernel:
    """Its operands are each input and its part's start, so that one kernel cuts all pieces of a size."""
    head_size = sum(part.size for part in op.parts)

    @task_kernel("arrange")
    def kernel(task: Task, out: Floats) -> None:
        for head in loop(op.heads):
            place = row_of(out, task.index, op.heads * head_size) + head * head_size
            for number, (part, width) in enumerate(zip(op.parts, widths, strict=True)):
                row = row_of(Pointer.at(task.operands[2 * number], f32), task.index, width)
                source = row + (task.operands[2 * number + 1] + head * part.stride)
                for column, count in vectors(part.size):
                    place.store(column, source.vector(column, count), count)
                place += part.size

    return kernel


@cache
def spread(times: int, width: int) -> TaskKernel:
    @task_kernel("spread")
    def kernel(task: Task, out: Floats, tensor: Floats) -> None:
        for index in loop(width):
            number = row_of(tensor, task.index, width)[index].splat()
            for column, count in vectors(times):
                (row_of(out, task.index, width * times) + index * times).store(column, number, count)

    return kernel


@cache
def embed_rows(format: BlockFormat, width: int, takes_vectors: bool) -> TaskKernel:
    """Each id's row of a table, read straight from the file. For a negative id, its own row of `given`."""

    @task_kernel("embed")
    def kernel(task: Task, out: Floats, table: Bytes, ids: Ints, given: Floats) -> None:
        row, id = row_of(out, task.index, width), as_index(ids[task.index])
        if not takes_vectors:
            read_row(row, table + maximum(id, 0) * format.row_bytes(width))
            return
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
