"""The gradient of each operation. A model can be trained if this table has all of its operations."""

from typing import get_args

from puna.graph import ops
from puna.graph.tensor import Tensor
from puna.jit.types import LANES
from puna.kernels.training.attention_gradients import NOTES, key_and_value_gradients, query_gradients
from puna.kernels.training.rows import Curve, add_to_table, curve_gradient, norm_gradient, scatter_rows
from puna.kernels.training.tiles import SIDE
from puna.train.products import add_weight_gradient, apply_weight
from puna.train.recording import Argument, Buffer, count_of
from puna.train.tape import Rule, Tape


def _add(tape: Tape, op: ops.Add, y: Tensor, gradient: Buffer) -> None:
    for x in y.inputs:
        tape.add_gradient(x, gradient)


def _multiply(tape: Tape, op: ops.Multiply, y: Tensor, gradient: Buffer) -> None:
    for x, other in (y.inputs, y.inputs[::-1]):
        if x in tape.varying:
            tape.add_gradient(x, tape.apply(op, gradient, tape.recall(other)))


def _symmetric(tape: Tape, op: ops.Scale | ops.Center, y: Tensor, gradient: Buffer) -> None:
    """A linear map that is its own transpose."""
    tape.add_gradient(y.inputs[0], tape.apply(op, gradient))


def _by_row(tape: Tape, op: Curve | ops.RmsNorm, y: Tensor, gradient: Buffer) -> None:
    (x,) = y.inputs
    kernel = norm_gradient(op, x.width) if isinstance(op, ops.RmsNorm) else curve_gradient(op, x.width)
    tape.add_gradient(x, tape.by_rows(kernel, gradient.rows, x.width, gradient, tape.recall(x)))


def _rope(tape: Tape, op: ops.Rope, y: Tensor, gradient: Buffer) -> None:
    tape.add_gradient(y.inputs[0], tape.turn(op, gradient, -1))


def _select(tape: Tape, op: ops.Select, y: Tensor, gradient: Buffer) -> None:
    rows, places = tape.inputs.rows["tokens"], tape.inputs.places
    tape.add_gradient(y.inputs[0], tape.by_rows(scatter_rows(y.width), rows, y.width, gradient, places))


def _lookup(tape: Tape, op: ops.Embed | ops.Parameter, y: Tensor, gradient: Buffer) -> None:
    """A vector is a table of one row, which every token looks up."""
    ids, repeat = (tape.inputs.ids[op.by], 1) if isinstance(op, ops.Embed) else (tape.inputs.zeros, op.repeat)
    sums, size = tape.sums_of(op), y.width // repeat
    assert sums is not None
    tape.call(
        add_to_table(size, repeat), sums, gradient, ids, gradient.rows.now, tasks=count_of(size), grain=LANES
    )


def _matmul(tape: Tape, op: ops.MatMul, y: Tensor, gradient: Buffer) -> None:
    (x,) = y.inputs
    if (sums := tape.sums_of(op)) is not None:
        add_weight_gradient(tape, sums, gradient, tape.recall(x))
    if (earlier := tape.own_gradient(x)) is not None:
        apply_weight(tape, earlier, gradient, op.weight, backward=True, adds=True)
    elif x in tape.varying:
        apply_weight(
            tape, out := Buffer(gradient.rows, x.width), gradient, op.weight, backward=True, adds=False
        )
        tape.add_gradient(x, out)


def _attention(tape: Tape, op: ops.Attention, y: Tensor, gradient: Buffer) -> None:
    rows, inputs = gradient.rows, tape.inputs
    query, key, value = results = [Buffer(rows, x.width) for x in y.inputs]
    shared: tuple[Argument, ...] = (
        Buffer(rows, NOTES * op.heads),
        gradient,
        *map(tape.recall, y.inputs),
        rows.now,
        inputs.positions,
    )
    tape.call(
        query_gradients(op, inputs.capacity), query, *shared, tasks=rows.now, grain=SIDE, repeat=op.heads
    )
    tape.call(
        key_and_value_gradients(op, inputs.capacity), key, value, *shared, inputs.ends,
        tasks=rows.now, grain=SIDE, repeat=op.kv_heads,
    )  # fmt: skip
    for x, result in zip(y.inputs, results, strict=True):
        tape.add_gradient(x, result)


RULES: dict[type, Rule] = {
    ops.Add: _add,
    ops.Multiply: _multiply,
    ops.Scale: _symmetric,
    ops.Center: _symmetric,
    **dict.fromkeys(get_args(Curve), _by_row),
    ops.RmsNorm: _by_row,
    ops.Rope: _rope,
    ops.Select: _select,
    ops.Embed: _lookup,
    ops.Parameter: _lookup,
    ops.MatMul: _matmul,
    ops.Attention: _attention,
}


def obstacle(tensor: Tensor) -> str | None:
    """What the rules lack for this tensor, in a user's words."""
    match tensor.op:
        case ops.Route():
            return "experts"
        case ops.Convolve() | ops.Recur():
            return "recurrent layers"
        case ops.Attention() as op if not op.causal or op.sees != "all":
            return "attention that sees later tokens"
        case ops.Attention() as op if op.bias != "none" or op.has_sinks or op.is_latent:
            return "attention with biases, sinks or latent keys"
        case ops.Attention() | ops.Rope() if tensor.rows.kind != "tokens":
            return "layers that share their keys"
        case ops.MatMul(heads=heads) if heads > 1:
            return "a matrix for each head"
        case ops.Spread() if isinstance(tensor.inputs[0].op, ops.Embed):
            return None  # Only scales that follow from the metadata are spread so, and they have no gradient.
    return None if type(tensor.op) in RULES else f"the operation {type(tensor.op).__name__}"
