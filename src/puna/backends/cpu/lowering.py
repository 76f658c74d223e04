"""From a graph to kernel calls, fusing what can share one pass over memory.

A tensor gets a buffer only when something needs it whole. Until then it is part of a formula:
arithmetic after a product joins that product's kernel, and a norm joins the rounding that follows it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import chain

from puna.backends.cpu.inputs import Inputs
from puna.backends.cpu.keeping import Keeping, Kept
from puna.backends.cpu.schedule import Argument, Buffer, Schedule, Tasks, padded_row, values_of
from puna.backends.cpu.settings import Settings
from puna.backends.cpu.weights import Weights
from puna.graph import ops
from puna.graph.tensor import Rows, Tensor, first_table
from puna.jit.compiler import address_of
from puna.jit.types import LANES
from puna.kernels.byte_product import byte_product
from puna.kernels.coding import Coding
from puna.kernels.experts import RUN_ROWS, Grouping, group_by_expert
from puna.kernels.float_product import float_product
from puna.kernels.formula import Apply, Formula, Operand, PerToken, Pick
from puna.kernels.matmul import Product, matmul
from puna.kernels.panels import panel_count
from puna.kernels.rope import column_frequencies, compute_turns, rotate, turns_width
from puna.kernels.rounding import Rounding
from puna.kernels.routing import route
from puna.kernels.rows import arrange, compute_rows, embed_rows, spread
from puna.kernels.tasks import row_stride
from puna.kernels.unpack import FLOAT_FORMATS


class Lowering:
    def __init__(
        self, tensors: list[Tensor], weights: Weights, inputs: Inputs, settings: Settings, kept: Kept
    ) -> None:
        self.schedule = Schedule()
        self._keeping = Keeping(self.schedule, inputs, settings, kept)
        self._weights, self._inputs, self._settings = weights, inputs, settings
        self._first_table = first_table(tensors)
        self._buffers: dict[Hashable, Buffer] = {}
        readers = defaultdict(list)
        for tensor in tensors:
            for each in tensor.inputs:
                readers[each].append(tensor.op)
        for tensor in tensors:
            # Products read their input rounded, so they alone do not call for it as floats.
            only_products = all(isinstance(op, ops.MatMul) for op in readers[tensor])
            if len(readers[tensor]) > 1 and not only_products and not isinstance(tensor.op, ops.Parameter):
                self.floats(tensor)

    def floats(self, tensor: Tensor) -> Buffer:
        return self._once(tensor, lambda: self._compute(tensor))

    def store_for(self, attention: Tensor) -> None:
        """Only the keys and values of an attention, whose queries come in another program."""
        assert isinstance(attention.op, ops.Attention)
        self._keeping.store(attention, attention.op, *map(self.floats, attention.inputs[1:3]))

    def _once(self, key: Hashable, make: Callable[[], Buffer]) -> Buffer:
        if key not in self._buffers:
            self._buffers[key] = make()
        return self._buffers[key]

    def _compute(self, tensor: Tensor) -> Buffer:
        out = self._float_buffer(tensor.rows, tensor.width)
        add, each_row = self.schedule.add, self._each(tensor.rows)
        match tensor.op:
            case ops.Embed(table, by):
                kernel = embed_rows(table.format, tensor.width, takes_vectors=tensor is self._first_table)
                return add(kernel, each_row, out, table.data, self._inputs.lists[by], self._inputs.vectors)
            case ops.Rope() as rope:
                turns = self._once((rope, tensor.rows), lambda: self._turns(rope, tensor.rows))
                return add(rotate(rope, tensor.width), each_row, out, self.floats(tensor.inputs[0]), turns)
            case ops.Route() as op:
                bias = (padded_row(values_of(each)) for each in tensor.inputs[1:])
                return add(route(op), each_row, out, *self._varying(tensor), *bias)
            case ops.Arrange(heads, parts):
                shape = ops.Arrange(heads, tuple(part._replace(start=0) for part in parts))
                operands = zip(self._varying(tensor), (part.start for part in parts), strict=True)
                return add(
                    arrange(shape, tuple(x.width for x in tensor.inputs)),
                    each_row,
                    out,
                    *chain[Argument](*operands),
                )
            case ops.Spread(times):
                return add(spread(times, tensor.inputs[0].width), each_row, out, *self._varying(tensor))
            case ops.Attention(sees="prompt") as op:
                return self._keeping.attention(tensor, op, out, [self.floats(tensor.inputs[0])])
            case ops.Attention() as op:
                return self._keeping.attention(tensor, op, out, self._varying(tensor))
            case ops.Convolve() | ops.Recur() as recurrent:
                return self._keeping.recurrence(tensor, recurrent, out, self._varying(tensor))
        if self._follows_product(tensor):
            return self._products(tensor, out)
        return self._rows(tensor, out, None)

    def _varying(self, tensor: Tensor) -> list[Buffer]:
        return [self.floats(each) for each in tensor.inputs if each.rows.kind != "constant"]

    def _follows_product(self, tensor: Tensor) -> bool:
        if tensor in self._buffers:
            return False
        if isinstance(tensor.op, ops.Elementwise | ops.AdapterScale):
            return any(map(self._follows_product, tensor.inputs))
        return isinstance(tensor.op, ops.MatMul)

    def _formula(self, tensor: Tensor, operands: list[Argument], products: list[Tensor] | None) -> Formula:
        """Fuse all that a kernel can compute: one of products if `products` is a list, else one of rows."""

        def operand(memory: Argument, constant: bool = False) -> Operand:
            operands.append(memory)
            return Operand("constant" if constant else "tensor", len(operands) - 1)

        if tensor in self._buffers or (products is None and self._follows_product(tensor)):
            return operand(self.floats(tensor))
        match tensor.op:
            case ops.Parameter():
                return operand(padded_row(values_of(tensor)), constant=True)
            case ops.ByExpert(table):
                arguments = (
                    operand(padded_row(table.to_floats().ravel())),
                    operand(self.floats(tensor.inputs[0])),
                )
                return Apply(Pick(tensor.rows.repeat, is_scalar=len(table.shape) == 1), arguments)
            case ops.AdapterScale() as op:
                scales = operand(self._inputs.scales(op, tensor.rows.kind).by_row)
                scaled = self._formula(tensor.inputs[0], operands, products)
                return Apply(ops.Multiply(), (scaled, Apply(PerToken(tensor.rows.repeat), (scales,))))
            case ops.MatMul() if products is not None:
                products.append(tensor)
                return Operand("product", len(products) - 1)
            case ops.Mix() as op if products is None:
                return Apply(op, tuple(operand(self.floats(each)) for each in tensor.inputs))
            case ops.Select(kind) as op if products is None:
                return Apply(op, (operand(self.floats(tensor.inputs[0])), operand(self._inputs.lists[kind])))
            case op if isinstance(op, ops.Elementwise) or (isinstance(op, ops.RowWise) and products is None):
                return Apply(op, tuple(self._formula(each, operands, products) for each in tensor.inputs))
        return operand(self.floats(tensor))

    def _rows(self, tensor: Tensor, out: Buffer, rounding: Rounding | None) -> Buffer:
        operands: list[Argument] = []
        kernel = compute_rows(self._formula(tensor, operands, None), tensor.width, rounding)
        return self.schedule.add(kernel, self._each(tensor.rows), out, *operands)

    def _products(self, tensor: Tensor, out: Buffer) -> Buffer:
        operands: list[Argument] = []
        fused: list[Tensor] = []
        formula = self._formula(tensor, operands, fused)
        products, arguments = zip(*map(self._product, fused), strict=True)
        grouping, panels = None, panel_count(tensor.width)
        rows: Argument = self._inputs.count(tensor.rows.kind)
        tasks = Tasks(rows, panels, RUN_ROWS, self._most(tensor.rows))
        if tensor.rows.routing is not None:
            grouping, rows = self._group(tensor.rows.routing)
            tasks = Tasks(rows, panels, most=grouping.max_runs)
        kernel = matmul(products, formula, tensor.width, grouping)
        return self.schedule.add(kernel, tasks, out, rows, *chain(*arguments), *operands)

    def _product(self, tensor: Tensor) -> tuple[Product, list[Argument]]:
        assert isinstance(tensor.op, ops.MatMul)
        x, weight, format = tensor.inputs[0], tensor.op.weight, tensor.op.weight.format
        heads, columns = tensor.op.heads, weight.shape[-1]
        switch: list[Argument] = []
        if format.name in FLOAT_FORMATS:
            code, rows, row_bytes = float_product(format), self.floats(x), 4 * row_stride(x.width)
            head_bytes = 4 * columns
            if tensor.op.scaled_by:  # An adapter that no row of a step uses then costs next to nothing.
                switch.append(self._inputs.scales(tensor.op.scaled_by, x.rows.kind).in_use)
                if tensor.width <= LANES:  # Its rank fills only half a panel.
                    code = float_product(format, 1)
        else:
            coding = Coding.of(format, self._settings.isa)
            code, row_bytes = byte_product(coding), coding.rounding.row_bytes(x.width)
            size = self._most(x.rows) * row_bytes
            head_bytes = columns // coding.rounding.columns * coding.rounding.size
            rows = self._once((x, coding.rounding), lambda: self._rows(x, Buffer(size), coding.rounding))
        shared_by = tensor.rows.repeat // x.rows.repeat
        packed = weight in self._weights.packed
        product = Product(format, columns, row_bytes, shared_by, packed, heads, head_bytes, bool(switch))
        return product, [address_of(code, self._settings.isa), self._weights.address(weight), rows, *switch]

    def _group(self, routing: Tensor) -> tuple[Grouping, Buffer]:
        assert isinstance(routing.op, ops.Route)
        grouping = Grouping(routing.op, self._most(routing.rows))
        arguments = self.floats(routing), self._inputs.count(routing.rows.kind)
        return grouping, self._once(
            (routing, grouping),
            lambda: self.schedule.add(group_by_expert(grouping), Tasks(), Buffer(grouping.size), *arguments),
        )

    def _turns(self, rope: ops.Rope, rows: Rows) -> Buffer:
        width, positions = turns_width(rope), "positions" if rows.kind == "tokens" else "selected_positions"
        arguments = padded_row(column_frequencies(rope)), self._inputs.lists[positions]
        kernel = compute_turns(width, rope.magnitude)
        return self.schedule.add(kernel, self._each(rows), self._float_buffer(rows, width), *arguments)

    def _each(self, rows: Rows) -> Tasks:
        return Tasks(self._inputs.count(rows.kind), rows.repeat, most=self._most(Rows(rows.kind)))

    def _most(self, rows: Rows) -> int:
        return rows.repeat * (self._inputs.max_outputs if rows.kind == "outputs" else self._inputs.max_tokens)

    def _float_buffer(self, rows: Rows, width: int) -> Buffer:
        return Buffer(4 * self._most(rows) * row_stride(width))
