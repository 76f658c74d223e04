"""LoRA adapters as a rewrite of any architecture's graph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from puna.errors import UnsupportedError
from puna.formats.adapters import EMBEDDING, OUTPUT, Adapter, is_embedding
from puna.formats.reader import GGUFFile
from puna.formats.tensor import StoredTensor
from puna.graph import ops
from puna.graph.rewriting import rewritten
from puna.graph.tensor import Tensor, embed


def with_adapter(
    results: Mapping[str, Tensor], model: GGUFFile, adapter: Adapter, scale: ops.AdapterScale
) -> dict[str, Tensor]:
    """Each product `W x` that it adapts gains `B (scale * A x)`, with the scale of the row's own token."""
    adapter.check_fits(model)
    unused = dict.fromkeys(adapter.factors)

    @cache  # The parts of a fused matrix share it.
    def narrowed(name: str, x: Tensor, *routing: Tensor) -> Tensor:
        return _product(x, adapter.factors[name].a, scale, *routing).scaled_by(scale) * adapter.gain(name)

    def looked_up(name: str) -> Tensor:
        (a, b), of_ids = adapter.factors[name], replace(scale, ids_only=True)
        return _product(embed(a).scaled_by(of_ids) * adapter.gain(name), b, of_ids)

    def change(_: Tensor, y: Tensor) -> Tensor:
        match y.op:
            case ops.Embed(table) if is_embedding(table.name) and table.name in adapter.factors:
                unused.pop(table.name, None)
                return y + looked_up(table.name)
            case ops.MatMul(weight, heads) if (name := _role(weight)) in adapter.factors:
                b, first = adapter.factors[name].b, _first_row(weight, model.tensors[weight.name])
                if first is None or heads > 1 or len(b.shape) != len(weight.shape):
                    raise _refusal(adapter, name)
                unused.pop(name, None)
                own = b.part(first, first + weight.shape[0])
                return y + _product(narrowed(name, *y.inputs), own, scale, *y.inputs[1:])
        return y

    adapted = rewritten(results, change)
    for name in unused:
        raise _refusal(adapter, name)
    return adapted


def _product(x: Tensor, factor: StoredTensor, scale: ops.AdapterScale, *routing: Tensor) -> Tensor:
    return replace(x.matmul(factor, *routing), op=ops.MatMul(factor, scaled_by=scale))


def _role(weight: StoredTensor) -> str:
    """As in PEFT, an embedding that also gives the logits is adapted for each of its two uses apart."""
    return OUTPUT if weight.name == EMBEDDING else weight.name


def _first_row(part: StoredTensor, whole: StoredTensor) -> int | None:
    """Where a part starts in the file's matrix, if it is a run of that matrix's rows."""
    offset: int = part.data.ctypes.data - whole.data.ctypes.data
    if part.shape[-1] != whole.shape[-1] or not 0 <= offset < whole.data.size:
        return None
    return offset // whole.format.row_bytes(whole.shape[-1])


def _refusal(adapter: Adapter, name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{adapter.file.path}: it adapts {name}, which this model does not use as a plain matrix"
    )
