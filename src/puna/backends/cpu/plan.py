"""A graph compiled for this CPU. It is built once, and each step replays it in one native call."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.keeping import Kept, KeptBytes, kept_bytes
from puna.backends.cpu.parts import CompiledPart, Observer, parts_of, shared_out
from puna.backends.cpu.pool import Pool
from puna.backends.cpu.records import CacheRecords, StateRecords
from puna.backends.cpu.settings import CacheTypes, Settings
from puna.backends.cpu.weights import Weights, check_types, matrices_of, packed_bytes
from puna.errors import InputError
from puna.graph.batch import Batch, Windows
from puna.graph.tensor import Tensor, in_order
from puna.progress import Reporter, silent

MOST_OUTPUTS = 132  # A row of logits is large, so a step has fewer of them than of tokens.


def memory_needs(results: Mapping[str, Tensor], cache_types: CacheTypes) -> tuple[int, KeptBytes]:
    """The bytes of all packed weights, and of what layers keep."""
    tensors = in_order(*results.values())
    return sum(map(packed_bytes, matrices_of(tensors))), kept_bytes(tensors, cache_types)


class Plan:
    """Implements `graph.batch.Backend`."""

    def __init__(
        self,
        results: Mapping[str, Tensor],
        settings: Settings,
        report: Reporter = silent,
        observer: Observer | None = None,
    ) -> None:
        self.max_tokens, self.page_count = settings.max_tokens, settings.page_count
        self.max_outputs = min(self.max_tokens, settings.max_outputs or MOST_OUTPUTS)
        self.settings, self._first = settings, next(iter(results))
        tensors = in_order(*results.values())
        check_types(tensors)
        weights, kept = Weights(tensors, settings), Kept()

        # Compiling is Python's work and repacking is native, so the two overlap.
        with ThreadPoolExecutor(1) as compiler:
            compiling = compiler.map(
                lambda part: CompiledPart(part, weights, kept, settings, self.max_outputs, observer),
                parts_of(results),
            )
            weights.load(report)
            self._parts = list(compiling)
        self._part_with = {name: part for part in self._parts for name in part.results}
        scratch_bytes = max(part.program.scratch_bytes for part in self._parts)
        self._pool = Pool(settings.threads, scratch_bytes, settings.isa)
        self.cache = CacheRecords([*kept.caches.values()], self.page_count, settings.isa, self._pool)
        count, length = settings.window_page_count, max(getattr(each.op, "window", 0) for each in tensors)
        self._window_cache = CacheRecords([*kept.window_caches.values()], count, settings.isa, self._pool)
        self.windows = Windows(length, count, self._window_cache) if kept.window_caches else None
        self.states = StateRecords(kept.states, settings.state_count) if kept.states else None

    def run(self, batch: Batch) -> NDArray[np.float32]:
        if not self._parts:
            raise InputError("the model is closed")
        if len(self._parts) == 1:
            self._run(self._parts[0], batch)
        else:
            for part, chunks in zip(self._parts, shared_out(batch), strict=True):
                if chunks:
                    self._run(part, chunks)
        return self.rows_of(self._first)

    def _run(self, part: CompiledPart, batch: Batch) -> None:
        part.inputs.fill(batch)
        self._pool.run(part.program)

    def rows_of(self, result: str) -> NDArray[np.float32]:
        """As of the last run in which its part had any chunk."""
        return self._part_with[result].rows_of(result)

    def take_ticks(self) -> Counter[str]:
        """The time spent in each kind of stage since the last call, in ticks of the CPU's clock."""
        return sum((part.program.take_ticks() for part in self._parts), Counter())

    def close(self) -> None:
        self._pool.close()
        self._parts.clear()
        for records in filter(None, [self.cache, self._window_cache, self.states]):
            records.close()
        self._part_with.clear()
