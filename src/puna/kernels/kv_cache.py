"""How one layer's keys and values lie in pages, and the kernel that puts them there."""

from dataclasses import dataclass
from functools import cache

from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS
from puna.jit.arithmetic import to_half
from puna.jit.control import loop, vectors
from puna.jit.pointers import Bytes, Floats, Ints, Longs, Pointer
from puna.jit.types import LANES, u16
from puna.jit.values import Index, Value, as_index
from puna.kernels.tasks import Task, TaskKernel, rounded_up, row_of, task_kernel

SLAB_PAGES = 8
SEGMENT_TOKENS = 48
SEGMENT_FIELDS = 4


@dataclass(frozen=True)
class CacheLayout:
    """A head's page of keys is [column][slot], so that scores need no sum across lanes. Its values
    are [slot][column].

    Pages come in slabs, inside which each head has its pages side by side. So a head reads long
    stretches, and yet a short sequence touches little memory.
    """

    op: ops.Attention

    @property
    def value_stride(self) -> int:
        return rounded_up(self.op.value_size, LANES)

    @property
    def key_page_bytes(self) -> int:
        return 2 * PAGE_TOKENS * self.op.key_size

    @property
    def value_page_bytes(self) -> int:
        return 2 * PAGE_TOKENS * self.value_stride

    @property
    def head_bytes(self) -> int:
        return SLAB_PAGES * (self.key_page_bytes + self.value_page_bytes)

    def size(self, pages: int) -> int:
        return -(-pages // SLAB_PAGES) * self.op.kv_heads * self.head_bytes


class Segment:
    """A task's share of a batch: one KV head of up to SEGMENT_TOKENS consecutive tokens of a sequence.

    `segments` holds (first row, tokens, first slot, where its pages start in `pages`) for each.
    """

    def __init__(
        self,
        layout: CacheLayout,
        task: Task,
        cache: Pointer,
        count: Pointer,
        segments: Pointer,
        pages: Pointer,
    ) -> None:
        self.layout, self.head = layout, task.index // count[0]
        record = segments + task.index % count[0] * SEGMENT_FIELDS
        self.first_row, self.tokens, self.first_slot, table = (
            as_index(record[n]) for n in range(SEGMENT_FIELDS)
        )
        self._pages, self._cache = pages + table, cache + self.head * layout.head_bytes

    def keys(self, slot: Value) -> Pointer:
        """The keys of the page that holds `slot`."""
        return self._page(slot, 0, self.layout.key_page_bytes)

    def values(self, slot: Value) -> Pointer:
        return self._page(slot, SLAB_PAGES * self.layout.key_page_bytes, self.layout.value_page_bytes)

    def _page(self, slot: Value, offset: Index, page_bytes: int) -> Pointer:
        page = as_index(self._pages[slot // PAGE_TOKENS])
        slab = self._cache + page // SLAB_PAGES * self.layout.size(SLAB_PAGES)
        return (slab + offset + page % SLAB_PAGES * page_bytes).view(u16)


@cache
def store_kv(layout: CacheLayout) -> TaskKernel:
    op = layout.op

    @task_kernel("store KV")
    def kernel(
        task: Task, cache: Bytes, keys: Floats, values: Floats, count: Longs, segments: Ints, pages: Ints
    ) -> None:
        segment = Segment(layout, task, cache, count, segments, pages)
        for token in loop(segment.tokens):
            row, slot = segment.first_row + token, segment.first_slot + token
            key = row_of(keys, row, op.kv_heads * op.key_size) + segment.head * op.key_size
            value = row_of(values, row, op.kv_heads * op.value_size) + segment.head * op.value_size
            stored_key = segment.keys(slot) + slot % PAGE_TOKENS
            stored_value = segment.values(slot) + slot % PAGE_TOKENS * layout.value_stride
            for column, lanes in vectors(op.key_size):
                halves = to_half(key.vector(column, lanes))
                for lane in range(lanes):
                    (stored_key + column * PAGE_TOKENS)[lane * PAGE_TOKENS] = halves.lane(lane)
            for column, lanes in vectors(op.value_size):
                stored_value[column] = to_half(value.vector(column, lanes))

    return kernel
