"""A graph's forward pass in floats, recorded so that a backward pass can read its values."""

from collections import Counter
from collections.abc import Mapping, Sequence

from puna.backends.cpu.schedule import padded_row
from puna.graph import ops
from puna.graph.tensor import Tensor
from puna.kernels.formula import Apply, Operand
from puna.kernels.rope import column_frequencies, compute_turns, rotate, turns_width
from puna.kernels.rows import arrange, compute_rows, embed_rows, spread
from puna.kernels.training.attention import attend
from puna.kernels.training.tiles import SIDE
from puna.train.inputs import Inputs
from puna.train.products import apply_weight
from puna.train.recording import ONE_ROW, Buffer, Recording


class Forward(Recording):
    def __init__(self, tensors: Sequence[Tensor], inputs: Inputs, given: Mapping[Tensor, Buffer]) -> None:
        """`tensors` are in order. The values of `given` are filled in from outside."""
        super().__init__()
        self.inputs, self.values = inputs, dict(given)
        self._turns: dict[tuple[ops.Rope, int], Buffer] = {}
        self._again: dict[Tensor, Buffer] = {}
        self._uses = Counter(each for tensor in tensors for each in tensor.inputs)
        self._gates = {tensor.inputs[0] for tensor in tensors if isinstance(tensor.op, ops.Silu | ops.Gelu)}
        addends = {tensor.inputs[1] for tensor in tensors if self._is_sum_of_products(tensor)}
        for tensor in tensors:
            if tensor not in addends:
                self.values[tensor] = self._compute(tensor)

    def recall(self, tensor: Tensor) -> Buffer:
        """A value for the backward pass. One that is cheap is computed again, so that it need not be kept.

        So is the product before an activation, which would be a quarter of all that is kept.
        """
        if tensor not in self._again:
            self._again[tensor] = self._compute_again(tensor)
        return self._again[tensor]

    def apply(self, op: ops.Elementwise | ops.RowWise, x: Buffer, *others: Buffer) -> Buffer:
        operands = [
            Operand("constant" if each.rows is ONE_ROW else "tensor", index)
            for index, each in enumerate((x, *others))
        ]
        return self.by_rows(
            compute_rows(Apply(op, tuple(operands)), x.width, None), x.rows, x.width, x, *others
        )

    def turn(self, rope: ops.Rope, x: Buffer, direction: int) -> Buffer:
        if (rope, direction) not in self._turns:
            frequencies = padded_row([direction * each for each in column_frequencies(rope)])
            kernel = compute_turns(width := turns_width(rope), rope.magnitude)
            self._turns[rope, direction] = self.by_rows(
                kernel, x.rows, width, frequencies, self.inputs.positions
            )
        return self.by_rows(rotate(rope, x.width), x.rows, x.width, x, self._turns[rope, direction])

    def _is_sum_of_products(self, tensor: Tensor) -> bool:
        """As of a weight and its adapter. The second is then added to the first in place."""
        return isinstance(tensor.op, ops.Add) and all(
            isinstance(each.op, ops.MatMul) and self._uses[each] == 1 for each in tensor.inputs
        )

    def _multiply(self, tensor: Tensor, x: Buffer, out: Buffer, *, adds: bool) -> Buffer:
        assert isinstance(tensor.op, ops.MatMul)
        apply_weight(self, out, x, tensor.op.weight, backward=False, adds=adds)
        return out

    def _compute_again(self, tensor: Tensor) -> Buffer:
        op, terms = tensor.op, tensor.inputs if self._is_sum_of_products(tensor) else [tensor]
        if tensor in self._gates and isinstance(terms[0].op, ops.MatMul):
            out = Buffer(self.values[tensor].rows, tensor.width)
            for term in terms:
                self._multiply(term, self.recall(term.inputs[0]), out, adds=term is not terms[0])
            return out
        if isinstance(op, ops.Elementwise | ops.RowWise) and not isinstance(op, ops.Add):
            return self.apply(op, *map(self.recall, tensor.inputs))
        return self.values[tensor]

    def _compute(self, tensor: Tensor) -> Buffer:
        if self._is_sum_of_products(tensor):
            first, second = tensor.inputs
            return self._multiply(second, self.values[second.inputs[0]], self.values[first], adds=True)
        inputs, width = self.inputs, tensor.width
        rows, values = inputs.rows[tensor.rows.kind], [self.values[each] for each in tensor.inputs]
        match tensor.op:
            case ops.Embed(table, by):
                kernel = embed_rows(table.format, width, False)
                return self.by_rows(kernel, rows, width, table.data, inputs.ids[by], 0)
            case ops.Parameter(vector, repeat):
                kernel = arrange(ops.Arrange(repeat, (ops.Part(0, width // repeat, 0),)), vector.shape)
                return self.by_rows(kernel, rows, width, vector.to_floats(), 0)
            case ops.Spread(times):
                return self.by_rows(spread(times, values[0].width), rows, width, *values)
            case ops.Select() as op:
                kernel = compute_rows(Apply(op, (Operand("tensor", 0), Operand("tensor", 1))), width, None)
                return self.by_rows(kernel, rows, width, *values, inputs.selected)
            case ops.MatMul():
                return self._multiply(tensor, values[0], Buffer(rows, width), adds=False)
            case ops.Rope() as op:
                return self.turn(op, values[0], 1)
            case ops.Attention() as op:
                kernel, out = attend(op, inputs.capacity), Buffer(rows, width)
                lookups = (rows.now, inputs.positions)
                self.call(kernel, out, *values, *lookups, tasks=rows.now, grain=SIDE, repeat=op.heads)
                return out
            case op:
                assert isinstance(op, ops.Elementwise | ops.RowWise)
                return self.apply(op, *values)
