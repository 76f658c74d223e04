"""The parts of a graph that run apart. An encoder and its decoder are two, and any other model is one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.inputs import Inputs
from puna.backends.cpu.keeping import Kept
from puna.backends.cpu.lowering import Lowering
from puna.backends.cpu.machine import allocate
from puna.backends.cpu.pool import Program
from puna.backends.cpu.settings import Settings
from puna.backends.cpu.weights import Weights
from puna.errors import InputError
from puna.graph.batch import Batch
from puna.graph.mixing import cross_attentions
from puna.graph.tensor import Tensor, in_order
from puna.kernels.tasks import row_stride

# Adds calls of its own to a plan, which may read any tensor of the graph before its buffer is reused.
Observer = Callable[[Lowering, Inputs], None]


@dataclass(frozen=True)
class Part:
    tensors: list[Tensor]
    results: Mapping[str, Tensor]
    stores_for: Sequence[Tensor] = ()  # The other part's attentions, whose keys and values it computes.


def parts_of(results: Mapping[str, Tensor]) -> list[Part]:
    tensors, crossing = in_order(*results.values()), cross_attentions(*results.values())
    if not crossing:
        return [Part(tensors, results)]
    encoder = in_order(results["states"], *(each for tensor in crossing for each in tensor.inputs[1:3]))
    in_encoder = set(encoder)
    decoder = [each for each in tensors if each not in in_encoder]
    return [
        Part(encoder, {"states": results["states"]}, crossing),
        Part(decoder, {"logits": results["logits"]}),
    ]


def shared_out(batch: Batch) -> list[Batch]:
    """An encoder's chunks, and its decoder's."""
    if not batch or any(each.states if each.encoded else each.outputs or each.first_slot for each in batch):
        raise InputError("an encoder takes whole texts and gives states, and only its decoder gives logits")
    return [[each for each in batch if not each.encoded], [each for each in batch if each.encoded]]


class CompiledPart:
    def __init__(
        self,
        part: Part,
        weights: Weights,
        kept: Kept,
        settings: Settings,
        max_outputs: int,
        observer: Observer | None,
    ) -> None:
        self.inputs = inputs = Inputs(settings, max_outputs, part.tensors)
        lowering, self.results = Lowering(part.tensors, weights, inputs, settings, kept), {}
        # In the graph's order, since one may feed another.
        for name, result in sorted(part.results.items(), key=lambda item: part.tensors.index(item[1])):
            output = lowering.floats(result)
            memory = allocate(output.size)
            output.lasting, output.address = True, memory.ctypes.data
            rows = memory.view(np.float32).reshape(-1, row_stride(result.width))[:, : result.width]
            self.results[name] = rows, inputs.count(result.rows.kind).data, result.rows.repeat
        for attention in part.stores_for:
            lowering.store_for(attention)
        if observer:
            observer(lowering, inputs)
        self._memory = [weights, lowering.schedule.place_buffers(), *lowering.schedule.arrays]
        self.program = Program(lowering.schedule.bind(), settings.isa)

    def rows_of(self, result: str) -> NDArray[np.float32]:
        rows, count, repeat = self.results[result]
        return rows[: count[0] * repeat]
