"""A graph compiled for this CPU. It is built once, and each step replays it in one native call."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.inputs import Inputs
from puna.backends.cpu.keeping import Keeping, KeptBytes, kept_bytes
from puna.backends.cpu.lowering import Lowering
from puna.backends.cpu.machine import allocate
from puna.backends.cpu.pool import Pool, Program
from puna.backends.cpu.records import CacheRecords, StateRecords
from puna.backends.cpu.settings import CacheTypes, Settings
from puna.backends.cpu.weights import Weights, check_types, matrices_of, packed_bytes
from puna.errors import InputError
from puna.graph.batch import Batch, Windows
from puna.graph.tensor import Tensor, in_order
from puna.kernels.tasks import row_stride
from puna.progress import Reporter, silent

MOST_OUTPUTS = 132  # A row of logits is large, so a step has fewer of them than of tokens.


def memory_needs(results: Mapping[str, Tensor], cache_types: CacheTypes) -> tuple[int, KeptBytes]:
    """The bytes of all packed weights, and of what layers keep."""
    tensors = in_order(*results.values())
    return sum(map(packed_bytes, matrices_of(tensors))), kept_bytes(tensors, cache_types)


class Plan:
    """Implements `graph.batch.Backend`."""

    def __init__(self, results: Mapping[str, Tensor], settings: Settings, report: Reporter = silent) -> None:
        self.max_tokens, self.page_count = settings.max_tokens, settings.page_count
        self.max_outputs = min(self.max_tokens, settings.max_outputs or MOST_OUTPUTS)
        self.settings, self._first = settings, next(iter(results))
        tensors = in_order(*results.values())
        check_types(tensors)
        weights = Weights(tensors, settings)
        self._inputs = Inputs(settings, self.max_outputs, tensors)

        # Compiling is Python's work and repacking is native, so the two overlap.
        with ThreadPoolExecutor(1) as compiler:
            compiling = compiler.submit(self._compile, tensors, results, weights)
            weights.load(report)
            self._program, kept = compiling.result()
        self._pool = Pool(settings.threads, self._program.scratch_bytes, settings.isa)
        self.cache = CacheRecords([*kept.caches.values()], self.page_count, settings.isa, self._pool)
        count, length = settings.window_page_count, max(getattr(each.op, "window", 0) for each in tensors)
        self._window_cache = CacheRecords([*kept.window_caches.values()], count, settings.isa, self._pool)
        self.windows = Windows(length, count, self._window_cache) if kept.window_caches else None
        self.states = StateRecords(kept.states, settings.state_count) if kept.states else None

    def _compile(
        self, tensors: list[Tensor], results: Mapping[str, Tensor], weights: Weights
    ) -> tuple[Program, Keeping]:
        lowering, self._results = Lowering(tensors, weights, self._inputs, self.settings), {}
        # In the graph's order, since one may feed another.
        for name, result in sorted(results.items(), key=lambda item: tensors.index(item[1])):
            output = lowering.floats(result)
            memory = allocate(output.size)
            output.lasting, output.address = True, memory.ctypes.data
            rows = memory.view(np.float32).reshape(-1, row_stride(result.width))[:, : result.width]
            self._results[name] = rows, self._inputs.count(result.rows.kind).data, result.rows.repeat
        self._memory = [weights, lowering.schedule.place_buffers(), *lowering.schedule.arrays]
        return Program(lowering.schedule.bind(), self.settings.isa), lowering.keeping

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
        for records in filter(None, [self.cache, self._window_cache, self.states]):
            records.close()
        self._results.clear()
