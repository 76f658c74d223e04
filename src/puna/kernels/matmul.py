"""Matrix products, with the arithmetic that follows them fused in.

A task is one panel of outputs for one run of rows. Several products of the same shape, such as
gate and up, can feed one formula.
"""

from dataclasses import dataclass
from functools import cache

from puna.formats.blocks import BlockFormat
from puna.jit.arithmetic import minimum
from puna.jit.control import loop
from puna.jit.pointers import Floats, Longs, Pointer
from puna.jit.types import LANES, f32, i64
from puna.jit.values import Index, Value, as_index
from puna.kernels.byte_product import SCRATCH_BYTES
from puna.kernels.experts import RUN_ROWS, Grouping
from puna.kernels.formula import Formula, Row, RowScope
from puna.kernels.panels import PANEL_ROWS, panel_bytes, panel_count
from puna.kernels.tasks import Task, TaskKernel, row_of, task_kernel


@dataclass(frozen=True)
class Product:
    """Its three operands are the address of the code for one panel, the panels, and the input rows."""

    format: BlockFormat
    columns: int
    row_bytes: int
    shared_by: int = 1  # Output rows to an input row: more than one where a token enters its experts.


@cache
def matmul(
    products: tuple[Product, ...], formula: Formula, width: int, grouping: Grouping | None
) -> TaskKernel:
    """`rows` is the count of rows, or for experts what `group_by_expert` wrote."""
    panels, tile_bytes = panel_count(width), 4 * RUN_ROWS * PANEL_ROWS
    name = " and ".join(f"{each.format.name} {width}x{each.columns}" for each in products)

    @task_kernel(name, SCRATCH_BYTES + len(products) * tile_bytes + 8 * RUN_ROWS)
    def kernel(task: Task, out: Floats, rows: Longs) -> None:
        run, panel = task.index // panels, task.index % panels
        if grouping is None:
            expert, first, count = as_index(0), run * RUN_ROWS, minimum(rows[0] - run * RUN_ROWS, RUN_ROWS)
        else:
            expert, first, count = (grouping.run(rows, run)[field] for field in range(3))

        def row_number(place: Value) -> Value:
            return first + place if grouping is None else grouping.order(rows)[first + place]

        results = [(task.scratch + (SCRATCH_BYTES + n * tile_bytes)).view(f32) for n in range(len(products))]
        addresses = (task.scratch + (SCRATCH_BYTES + len(products) * tile_bytes)).view(i64)
        for n, product in enumerate(products):
            multiply, weights, inputs = (Pointer.at(task.operands[3 * n + field]) for field in range(3))
            for place in loop(count):
                addresses[place] = (
                    inputs + row_number(place) // product.shared_by * product.row_bytes
                ).address
            weights += (expert * panels + panel) * panel_bytes(product.format, product.columns)
            blocks = product.columns // product.format.columns
            multiply.call(weights, blocks, addresses, count, results[n], task.scratch)

        start = panel * PANEL_ROWS
        for place in loop(count):
            row = row_number(place)
            computed = [_from_column(start, result + place * PANEL_ROWS) for result in results]
            value_at = RowScope(task.operands + 3 * len(products), row, width, computed).evaluate(formula)
            for column in range(0, PANEL_ROWS, LANES):
                row_of(out, row, width)[start + column] = value_at(start + column)

    return kernel


def _from_column(start: Index, values: Pointer) -> Row:
    return lambda column: values.vector(column - start)
