"""A graph compiled for this CPU. It is built once, and each step replays it in one native call."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.inputs import Inputs
from puna.backends.cpu.lowering import Lowering
from puna.backends.cpu.machine import allocate
from puna.backends.cpu.pool import Pool, Program
from puna.backends.cpu.records import CacheRecords, LayerCache
from puna.backends.cpu.settings import CacheTypes, Settings
from puna.backends.cpu.weights import Weights, check_types, matrices_of, packed_bytes
from puna.errors import InputError
from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS, Batch
from puna.graph.tensor import Tensor, in_order
from puna.kernels.kv_cache import SLAB_PAGES
from puna.kernels.tasks import row_stride
from puna.progress import Reporter, silent

MOST_OUTPUTS = 132  # A row of logits is large, so a step has fewer of them than of tokens.


def memory_needs(results: Mapping[str, Tensor], cache_types: CacheTypes) -> tuple[int, int]:
    """The bytes of all packed weights, and of one token in the cache."""
    tensors = in_order(*results.values())
    layers = {
        each if each.op.causal else each.op: each.op for each in tensors if isinstance(each.op, ops.Attention)
    }
    slab = sum(cache_types.layout(op).size(SLAB_PAGES) for op in layers.values())
    return sum(map(packed_bytes, matrices_of(tensors))), slab // (SLAB_PAGES * PAGE_TOKENS)


class Plan:
    """Implements `graph.batch.Backend`."""

    def __init__(self, results: Mapping[str, Tensor], settings: Settings, report: Reporter = silent) -> None:
        self.max_tokens, self.page_count = settings.max_tokens, settings.page_count
        self.max_outputs = min(self.max_tokens, MOST_OUTPUTS)
        self.settings, self._first = settings, next(iter(results))
        tensors = in_order(*results.values())
        check_types(tensors)
        weights = Weights(tensors, settings)
        self._inputs = Inputs(self.max_tokens, self.max_outputs, self.page_count, tensors)

        # Compiling is Python's work and repacking is native, so the two overlap.
        with ThreadPoolExecutor(1) as compiler:
            compiling = compiler.submit(self._compile, tensors, results, weights)
            weights.load(report)
            self._program, caches = compiling.result()
        self._pool = Pool(settings.threads, self._program.scratch_bytes, settings.isa)
        self.cache = CacheRecords(caches, settings, self._pool)

    def _compile(
        self, tensors: list[Tensor], results: Mapping[str, Tensor], weights: Weights
    ) -> tuple[Program, list[LayerCache]]:
        lowering, self._results = Lowering(tensors, weights, self._inputs, self.settings), {}
        # In the graph's order, since one may feed another.
        for name, result in sorted(results.items(), key=lambda item: tensors.index(item[1])):
            output = lowering.floats(result)
            memory = allocate(output.size)
            output.lasting, output.address = True, memory.ctypes.data
            rows = memory.view(np.float32).reshape(-1, row_stride(result.width))[:, : result.width]
            self._results[name] = rows, self._inputs.count(result.rows.kind).data, result.rows.repeat
        self._memory = [weights, lowering.schedule.place_buffers(), *lowering.memory]
        return Program(lowering.schedule.bind(), self.settings.isa), lowering.caches

    def run(self, batch: Batch) -> NDArray[np.float32]:
        if not self._memory:
            raise InputError("the model is closed")
        self._inputs.fill(batch)
        self._pool.run(self._program)
        return self.rows_of(self._first)

    def rows_of(self, result: str) -> NDArray[np.float32]:
        rows, count, repeat = self._results[result]
        return rows[: count[0] * repeat]

    def take_ticks(self) -> Counter[str]:
        """The time spent in each kind of stage since the last call, in ticks of the CPU's clock."""
        return self._program.take_ticks()

    def close(self) -> None:
        self._pool.close()
        self._memory.clear()
        self.cache.close()
        self._results.clear()
