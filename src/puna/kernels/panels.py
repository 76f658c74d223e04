"""How weights lie in memory, for every format alike.

Rows go in panels of 32. Within a panel, each 32-bit word of a block is followed by the same word
of the other rows. So a vector holds one word of 16 rows, each lane computes one row's output,
and no sum ever crosses lanes. Only the order of the file's bytes changes.
"""

from dataclasses import dataclass
from functools import cache
from typing import Protocol

from puna.formats.blocks import BlockFormat
from puna.jit.arithmetic import minimum
from puna.jit.control import loop
from puna.jit.pointers import Bytes, Int, Pointer
from puna.jit.types import LANES, Type, u8, u16, u32
from puna.jit.values import Index, Value
from puna.kernels.tasks import LINE_BYTES, Task, TaskKernel, task_kernel

PANEL_ROWS = 32
PANEL_VECTORS = PANEL_ROWS // LANES


def unit_of(field_bytes: int) -> Type:
    return {1: u8, 2: u16}.get(field_bytes, u32)


def panel_count(rows: int) -> int:
    return -(-rows // PANEL_ROWS)


def panel_bytes(format: BlockFormat, columns: int) -> int:
    return PANEL_ROWS * format.row_bytes(columns)


class Block(Protocol):
    def read(self, field: str, index: int = 0) -> Value:
        """Word `index` of a field, or the whole of a shorter field, for a row in each lane."""


@dataclass(frozen=True)
class PanelBlock:
    """One block of the 16 rows that make vector `half` of a panel."""

    format: BlockFormat
    start: Pointer
    half: Index

    def read(self, field: str, index: int = 0) -> Value:
        offset, size = self.format.locate(field)
        units = (self.start + PANEL_ROWS * offset).view(unit_of(size))
        return (units + self.half * LANES).vector(index * PANEL_ROWS)


@dataclass(frozen=True)
class FileBlock:
    """One block as the file has it, repeated in every lane."""

    format: BlockFormat
    start: Pointer

    def read(self, field: str, index: int = 0) -> Value:
        offset, size = self.format.locate(field)
        return (self.start + offset).view(unit_of(size))[index].splat()


def pack_panel(
    format: BlockFormat, matrix: Pointer, rows: Index, blocks: Index, panel: Value, packed: Pointer
) -> None:
    """From a matrix as the file has it. A short last panel repeats the last row."""
    for block in loop(blocks):
        destination = packed + block * (PANEL_ROWS * format.size)
        for lane in loop(PANEL_ROWS):
            origin = matrix + (minimum(panel * PANEL_ROWS + lane, rows - 1) * blocks + block) * format.size
            # Fetch the next panel, since the hardware cannot follow 32 rows at once.
            for line in range(0, format.size, LINE_BYTES):
                (origin + PANEL_ROWS * blocks * format.size).prefetch(line, level=2)
            for field, size in format.fields:
                offset, unit = format.locate(field)[0], unit_of(size)
                words = (destination + PANEL_ROWS * offset).view(unit) + lane
                for index in range(size // unit.size):
                    words[index * PANEL_ROWS] = (origin + offset).view(unit)[index]


@cache
def repack(format: BlockFormat) -> TaskKernel:
    """A task for each panel of a stack of matrices."""

    @task_kernel("repack")
    def kernel(task: Task, source: Bytes, packed: Bytes, rows: Int, blocks: Int) -> None:
        panels, row_bytes = (rows + (PANEL_ROWS - 1)) // PANEL_ROWS, blocks * format.size
        matrix = source + task.index // panels * rows * row_bytes
        pack_panel(
            format, matrix, rows, blocks, task.index % panels, packed + task.index * PANEL_ROWS * row_bytes
        )

    return kernel
