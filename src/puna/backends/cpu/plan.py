"""A graph compiled for this CPU. It is built once, and each step replays it in one native call."""

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.inputs import Inputs
from puna.backends.cpu.lowering import Lowering
from puna.backends.cpu.machine import allocate
from puna.backends.cpu.pool import Pool, Program
from puna.backends.cpu.weights import PackedWeights, check_types, matrices_of, packed_bytes
from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS, Batch
from puna.graph.tensor import Tensor, in_order
from puna.jit.isa import InstructionSet
from puna.kernels.kv_cache import SLAB_PAGES, CacheLayout
from puna.kernels.tasks import row_stride
from puna.progress import Reporter, silent

MOST_OUTPUTS = 132  # A row of logits is large, so a step has fewer of them than of tokens.


def weight_bytes(result: Tensor) -> int:
    return sum(map(packed_bytes, matrices_of(in_order(result))))


def cache_bytes_per_token(result: Tensor) -> int:
    layouts = [CacheLayout(tensor.op) for tensor in in_order(result) if isinstance(tensor.op, ops.Attention)]
    return sum(layout.size(SLAB_PAGES) for layout in layouts) // (SLAB_PAGES * PAGE_TOKENS)


class Plan:
    """Implements `graph.batch.Backend`."""

    def __init__(
        self,
        result: Tensor,
        *,
        isa: InstructionSet,
        threads: int,
        max_tokens: int,
        page_count: int,
        report: Reporter = silent,
    ) -> None:
        self.max_tokens, self.max_outputs, self.page_count = (
            max_tokens,
            min(max_tokens, MOST_OUTPUTS),
            page_count,
        )
        self._rows = result.rows
        self._tensors = in_order(result)  # They keep the file mapped, for the embedding table.
        check_types(self._tensors)
        vocabulary = min(each.op.table.shape[0] for each in self._tensors if isinstance(each.op, ops.Embed))
        self._inputs = Inputs(max_tokens, self.max_outputs, page_count, vocabulary)
        self._weights = PackedWeights(matrices_of(self._tensors))

        lowering = Lowering(self._tensors, self._weights, self._inputs, page_count, isa)
        output = lowering.floats(result)
        results = allocate(output.size)
        output.lasting, output.address = True, results.ctypes.data
        self._results = results.view(np.float32).reshape(-1, row_stride(result.width))[:, : result.width]
        size, offsets = lowering.schedule.share_memory()
        self._memory = [allocate(size), *lowering.memory]
        for buffer, offset in offsets.items():
            buffer.address = self._memory[0].ctypes.data + offset
        self.program = Program(lowering.schedule.bind(), isa)

        self._pool = Pool(threads, self.program.scratch_bytes, isa)
        try:
            self._weights.load(self._pool, isa, report)
        except BaseException:
            self.close()
            raise

    def run(self, batch: Batch) -> NDArray[np.float32]:
        counts = self._inputs.fill(batch)
        self._pool.run(self.program)
        return self._results[: counts[self._rows.kind] * self._rows.repeat]

    def close(self) -> None:
        """Stop the threads. The memory goes with the last reference to the plan."""
        self._pool.close()
