"""The kernels. Each task is one tile: `TILE` floats, cut from a tensor with no regard to its rows."""

from collections.abc import Callable
from functools import cache

from puna.formats.blocks import BlockFormat
from puna.jit.arithmetic import fold, maximum, sqrt, to_half
from puna.jit.control import loop
from puna.jit.pointers import Bytes, Floats, Int, Pointer
from puna.jit.types import LANES, i32, u16, u32
from puna.jit.values import Value, Variable, zeros
from puna.kernels.panels import unit_of
from puna.kernels.quantize.blocks import Blocks
from puna.kernels.quantize.codebooks import inverse
from puna.kernels.quantize.packing import pack
from puna.kernels.tasks import Task, TaskKernel, row_of, task_kernel

TILE = 256 * LANES


def _to_bfloat(x: Value) -> Value:
    bits = x.view(u32)
    return (bits + 0x7FFF + (bits >> 16 & 1) >> 16).to(u16)


_NARROWINGS: dict[str, Callable[[Value], Value]] = {"F32": lambda x: x, "F16": to_half, "BF16": _to_bfloat}


@task_kernel("largest")
def find_largest(task: Task, out: Floats, tiles: Floats) -> None:
    """Each tile's largest magnitude. As integers they order the same way, and NaN is largest of all."""
    largest = Variable(zeros(i32))
    for column in loop(0, TILE, LANES):
        largest.set(maximum(abs(row_of(tiles, task.index, TILE).vector(column)).view(i32), largest))
    out[task.index] = fold(largest.get(), maximum)


@cache
def encode_tiles(format: BlockFormat) -> TaskKernel:
    """`importance` has a number for each column of a row, which is `row_blocks` long."""

    @task_kernel("quantize", Blocks.scratch_bytes(format))
    def kernel(task: Task, out: Bytes, tiles: Floats, importance: Floats, row_blocks: Int) -> None:
        tile, out = row_of(tiles, task.index, TILE), out + task.index * format.row_bytes(TILE)
        if narrow := _NARROWINGS.get(format.name):
            for column in loop(0, TILE, LANES):
                out.view(unit_of(format.size))[column] = narrow(tile.vector(column))
            return
        columns = format.columns
        for first in loop(0, TILE // columns, LANES):
            blocks, numbers = Blocks(format, task.scratch), [first + lane for lane in range(LANES)]
            _transpose([tile + number * columns for number in numbers], columns, blocks.values)
            in_row = [(task.index * (TILE // columns) + number) % row_blocks for number in numbers]
            _transpose([importance + number * columns for number in in_row], columns, blocks.weights)
            _favour_large_values(blocks)
            blocks.search()
            pack(blocks, out + first * format.size)

    return kernel


def _transpose(rows: list[Pointer], columns: int, out: Pointer) -> None:
    """Give each row a lane."""
    for first in loop(0, columns, LANES):
        vectors = [row.vector(first) for row in rows]
        for bit in (1, 2, 4, 8):  # Swap that bit of a lane's number with the same bit of its vector's.
            low = [lane & ~bit | LANES * bool(lane & bit) for lane in range(LANES)]
            high = [lane | bit for lane in low]
            vectors = [
                vectors[index & ~bit].shuffle(high if index & bit else low, vectors[index | bit])
                for index in range(LANES)
            ]
        for index, vector in enumerate(vectors):
            out[(first + index) * LANES] = vector


def _favour_large_values(blocks: Blocks) -> None:
    """Plain least squares would clip a block's largest weights, which matter more than their error says."""
    columns, squares = blocks.format.columns, Variable(zeros())
    for place in loop(0, columns * LANES, LANES):
        squares += blocks.values.vector(place) * blocks.values.vector(place)
    factor = inverse(squares / columns)
    for place in loop(0, columns * LANES, LANES):
        value = blocks.values.vector(place)
        blocks.weights[place] = blocks.weights.vector(place) * sqrt(1 + value * value * factor)
