"""Matrix products, with the arithmetic that follows them fused in.

A task is one panel of outputs for one run of rows. Several products of the same shape, such as
gate and up, can feed one formula.
"""

from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from puna.formats.blocks import BlockFormat
from puna.jit.arithmetic import minimum
from puna.jit.control import loop
from puna.jit.pointers import Floats, Longs, Pointer
from puna.jit.types import LANES, f32, i64
from puna.jit.values import Index, Value, as_index
from puna.kernels.byte_product import SCRATCH_BYTES
from puna.kernels.experts import RUN_ROWS, Grouping
from puna.kernels.formula import Formula, Row, RowScope
from puna.kernels.panels import PANEL_ROWS, pack_panel, panel_bytes, panel_count
from puna.kernels.tasks import LINE_BYTES, Task, TaskKernel, rounded_up, row_of, task_kernel

RESULT_BYTES = 4 * RUN_ROWS * PANEL_ROWS


@dataclass(frozen=True)
class Product:
    """Its operands are the address of the code for one panel, the weights, and the input rows."""

    format: BlockFormat
    columns: int
    row_bytes: int
    shared_by: int = 1  # Output rows to an input row: more than one where a token enters its experts.
    packed: bool = True  # Otherwise the weights are the file's own, and each panel is packed for its use.
    heads: int = 1
    head_bytes: int = 0  # Of an input row.
    has_switch: bool = False  # A fourth operand points to a word. If that is 0 and not 1, so is the product.

    @property
    def blocks(self) -> int:
        return self.columns // self.format.columns

    @property
    def panel_bytes(self) -> int:
        return panel_bytes(self.format, self.columns)

    def panel(self, weights: Pointer, width: int, expert: Value, number: Value, spare: Pointer) -> Pointer:
        if self.packed:
            return weights + (expert * panel_count(width) + number) * self.panel_bytes
        matrix = weights + expert * (width * self.format.row_bytes(self.columns))
        pack_panel(self.format, matrix, width, self.blocks, number, spare)
        return spare


@cache
def matmul(
    products: tuple[Product, ...], formula: Formula, width: int, grouping: Grouping | None
) -> TaskKernel:
    """`rows` is the count of rows, or for experts what `group_by_expert` wrote."""
    name = " and ".join(f"{each.format.name} {width}x{each.columns}" for each in products)
    starts = list(accumulate((3 + each.has_switch for each in products), initial=0))  # Among the operands.
    addresses_at = SCRATCH_BYTES + len(products) * RESULT_BYTES
    spare_at = addresses_at + rounded_up(8 * RUN_ROWS, LINE_BYTES)

    @task_kernel(name, spare_at + max(0 if each.packed else each.panel_bytes for each in products))
    def kernel(task: Task, out: Floats, rows: Longs) -> None:
        run, panel = task.index // panel_count(width), task.index % panel_count(width)
        if grouping is None:
            expert, first, count = as_index(0), run * RUN_ROWS, minimum(rows[0] - run * RUN_ROWS, RUN_ROWS)
        else:
            expert, first, count = (grouping.run(rows, run)[field] for field in range(3))

        def row_number(place: Value) -> Value:
            return first + place if grouping is None else grouping.order(rows)[first + place]

        results = [
            (task.scratch + (SCRATCH_BYTES + n * RESULT_BYTES)).view(f32) for n in range(len(products))
        ]
        addresses = (task.scratch + addresses_at).view(i64)
        for n, product in enumerate(products):
            multiply, weights, inputs = (Pointer.at(task.operands[starts[n] + k]) for k in range(3))
            switch = Pointer.at(task.operands[starts[n] + 3], i64)[0] if product.has_switch else 1
            if product.heads > 1:
                inputs += panel // (panel_count(width) // product.heads) * product.head_bytes
            for place in loop(count):
                addresses[place] = inputs.address + row_number(place) // product.shared_by * product.row_bytes
            packed = product.panel(weights, width, expert, panel, task.scratch + spare_at)
            multiply.call(packed, switch * product.blocks, addresses, count, results[n], task.scratch)

        start = panel * PANEL_ROWS
        for place in loop(count):
            row = row_number(place)
            computed = [_from_column(start, result + place * PANEL_ROWS) for result in results]
            scope = RowScope(task.operands + starts[-1], row, width, task.scratch, computed)
            value_at = scope.evaluate(formula)
            for column in range(0, PANEL_ROWS, LANES):
                row_of(out, row, width)[start + column] = value_at(start + column)

    return kernel


def _from_column(start: Index, values: Pointer) -> Row:
    return lambda column: values.vector(column - start)
