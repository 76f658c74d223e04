"""Reading and writing the KV cache and recurrent states between steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate, available_memory
from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.backends.cpu.schedule import padded_row
from puna.errors import InputError, OutOfMemoryError
from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS, Records
from puna.jit.isa import InstructionSet
from puna.kernels.kv_cache import CacheLayout
from puna.kernels.kv_records import copy_records, head_record_bytes, move_keys
from puna.kernels.rope import column_frequencies

LOT_TOKENS = 256  # All heads pass over so many records while the CPU's cache still holds them.


@dataclass(frozen=True)
class LayerCache:
    layout: CacheLayout
    pages: NDArray[np.uint8]
    rope: ops.Rope | None  # What turned its keys.


class CacheRecords:
    """Implements `graph.batch.CacheAccess`. Its kernels are compiled when they are first needed."""

    def __init__(
        self, layers: Sequence[LayerCache], page_count: int, isa: InstructionSet, pool: Pool
    ) -> None:
        self._page_count, self._isa, self._pool = page_count, isa, pool
        sizes = [each.layout.op.kv_heads * head_record_bytes(each.layout) for each in layers]
        self.record_bytes = sum(sizes)
        self._layers = list(zip(accumulate(sizes, initial=0), layers, strict=False))

    def read(self, places: Sequence[int]) -> Records:
        size = len(places) * self.record_bytes
        if size > 2**26 and size > available_memory():
            raise OutOfMemoryError(f"a copy of {len(places)} tokens' keys and values does not fit in memory")
        records = allocate(size).reshape(len(places), self.record_bytes)
        self._copy(records, places, into_pages=False)
        return records

    def write(self, places: Sequence[int], records: Records) -> None:
        self._copy(records, places, into_pages=True)

    def move(self, records: Records, distances: Sequence[int]) -> None:
        frequencies = {
            each.rope: padded_row(column_frequencies(each.rope)) for _, each in self._layers if each.rope
        }
        for start, lot in self._lots(records, distances):
            self._run([
                BoundCall(
                    move_keys(layer.layout, layer.rope),
                    [start + offset, self.record_bytes, frequencies[layer.rope].ctypes.data, lot.ctypes.data],
                    len(lot),
                )
                for offset, layer in self._layers
                if layer.rope is not None
            ])  # fmt: skip

    def close(self) -> None:
        self._layers.clear()

    def _copy(self, records: Records, places: Sequence[int], into_pages: bool) -> None:
        if not all(0 <= place < self._page_count * PAGE_TOKENS for place in places):
            raise InputError(f"pages must be from 0 to {self._page_count - 1}")
        for start, lot in self._lots(records, places):
            self._run([
                BoundCall(
                    copy_records(layer.layout, into_pages),
                    [start + offset, self.record_bytes, len(lot), layer.pages.ctypes.data, lot.ctypes.data],
                    layer.layout.op.kv_heads,
                )
                for offset, layer in self._layers
            ])  # fmt: skip

    def _lots(self, records: Records, numbers: Sequence[int]) -> Iterator[tuple[int, NDArray[np.int32]]]:
        """The address of each lot's first record, and its share of the numbers."""
        if records.shape != (len(numbers), self.record_bytes) or not records.flags.c_contiguous:
            raise InputError("the records do not agree with their places")
        for first in range(0, len(numbers), LOT_TOKENS):
            yield records[first:].ctypes.data, np.array(numbers[first : first + LOT_TOKENS], np.int32)

    def _run(self, calls: list[BoundCall]) -> None:
        if calls:
            self._pool.run(Program([calls], self._isa))


class StateRecords:
    """Implements `graph.batch.StateAccess`. Each layer has a row for each slot."""

    def __init__(self, layers: list[Records], count: int) -> None:
        self._layers, self.count = layers, count
        self.record_bytes = sum(each.shape[1] for each in layers)

    def read(self, slot: int) -> Records:
        return np.concatenate([each[slot] for each in self._layers])[None]

    def write(self, slot: int, record: Records) -> None:
        ends = accumulate(each.shape[1] for each in self._layers)
        for layer, part in zip(self._layers, np.split(record[0], list(ends)), strict=False):
            layer[slot] = part

    def close(self) -> None:
        self._layers.clear()
