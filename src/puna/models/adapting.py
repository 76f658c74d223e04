"""LoRA adapters as a rewrite of any architecture's graph."""

from collections.abc import Mapping
from functools import cache

from puna.errors import UnsupportedError
from puna.formats.adapters import Adapter
from puna.formats.reader import GGUFFile
from puna.formats.tensor import StoredTensor
from puna.graph import ops
from puna.graph.rewriting import rewritten
from puna.graph.tensor import Rows, Tensor


def with_adapter(
    results: Mapping[str, Tensor], model: GGUFFile, adapter: Adapter, scale: ops.AdapterScale
) -> dict[str, Tensor]:
    """Each product `W x` that it adapts gains `B (scale * A x)`, with the scale of the row's own token."""
    adapter.check_fits(model)
    unused, scales = dict.fromkeys(adapter.factors), Tensor(scale, (), Rows("tokens"), 1)

    @cache
    def scales_for(kind: str, rank: int) -> Tensor:
        if kind == "tokens":
            return scales.spread(rank)
        return (
            scales_for("tokens", rank).selected()
            if kind == "selected"
            else scales_for("selected", rank).outputs()
        )

    @cache  # The parts of a fused matrix share it.
    def narrowed(x: Tensor, name: str) -> Tensor:
        low = x.matmul(adapter.factors[name].a)
        return low * scales_for(x.rows.kind, low.width) * adapter.gain(name)

    def change(_: Tensor, y: Tensor) -> Tensor:
        if not isinstance(y.op, ops.MatMul) or (name := y.op.weight.name) not in adapter.factors:
            return y
        if (first := _first_row(y.op.weight, model.tensors[name])) is None or y.op.heads > 1:
            raise _refusal(adapter, name)
        unused.pop(name, None)
        return y + narrowed(y.inputs[0], name).matmul(adapter.factors[name].b.part(first, first + y.width))

    adapted = rewritten(results, change)
    for name in unused:
        raise _refusal(adapter, name)
    return adapted


def _first_row(part: StoredTensor, whole: StoredTensor) -> int | None:
    """Where a part starts in the file's matrix, if it is a run of that matrix's rows."""
    offset: int = part.data.ctypes.data - whole.data.ctypes.data
    if part.shape[1:] != whole.shape[1:] or not 0 <= offset < whole.data.size:
        return None
    return offset // whole.format.row_bytes(whole.shape[1])


def _refusal(adapter: Adapter, name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{adapter.file.path}: it adapts {name}, which this model does not use as a plain matrix"
    )
