"""Control vectors as a rewrite of any architecture's graph."""

from collections.abc import Mapping

from puna.errors import UnsupportedError
from puna.formats.control_vectors import Directions
from puna.graph import ops
from puna.graph.rewriting import rewritten
from puna.graph.tensor import Tensor, constant, in_order


def layer_outputs(results: Mapping[str, Tensor]) -> list[Tensor]:
    """The residual stream after each layer, as the next layer's first norm reads it, or the final one."""
    normed = {}
    for tensor in in_order(*results.values()):
        match tensor:
            case Tensor(ops.Multiply(), (Tensor(ops.RmsNorm(), (x,)), Tensor(ops.Parameter(weight)))):
                normed[weight.name] = x.inputs[0] if isinstance(x.op, ops.Center) else x
    inputs: list[Tensor] = []
    while (name := f"blk.{len(inputs)}.attn_norm.weight") in normed:
        inputs.append(normed[name])
    if not inputs or "output_norm.weight" not in normed:
        raise UnsupportedError(
            "control vectors need one stack of layers that each start with a norm, unlike BERT or T5"
        )
    return [*inputs[1:], normed["output_norm.weight"]]


def steered(results: Mapping[str, Tensor], directions: Directions) -> dict[str, Tensor]:
    added = {x: directions[layer] for layer, x in enumerate(layer_outputs(results)) if layer in directions}
    return rewritten(results, lambda old, new: new + constant(added[old]) if old in added else new)
