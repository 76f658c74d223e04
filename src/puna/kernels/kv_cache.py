"""How one layer's keys and values lie in pages, and the kernel that puts them there."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS
from puna.jit.control import loop, vectors
from puna.jit.pointers import Bytes, Floats, Ints, Longs, Pointer
from puna.jit.types import LANES, f32
from puna.jit.values import Index, Value, as_index
from puna.kernels.kv_types import CacheType, interleaved
from puna.kernels.tasks import Task, TaskKernel, row_of, task_kernel

SLAB_PAGES = 8
SEGMENT_TOKENS = 48
SEGMENT_FIELDS = 5


@dataclass(frozen=True)
class CacheLayout:
    """Pages come in slabs, inside which each head has its pages side by side. So a head reads long
    stretches, and yet a short sequence touches little memory.

    A latent cache has no keys of their own. Its one row for each token lies as a value does.
    """

    op: ops.Attention
    keys: CacheType
    values: CacheType

    @property
    def is_latent(self) -> bool:
        return not self.op.key_size

    @property
    def key_page_bytes(self) -> int:
        return PAGE_TOKENS * self.keys.row_bytes(self.op.key_size)

    @property
    def value_page_bytes(self) -> int:
        return PAGE_TOKENS * self.values.row_bytes(self.op.value_size)

    @property
    def head_bytes(self) -> int:
        return SLAB_PAGES * (self.key_page_bytes + self.value_page_bytes)

    def size(self, pages: int) -> int:
        return -(-pages // SLAB_PAGES) * self.op.kv_heads * self.head_bytes

    def key_page(self, head: Pointer, page: Value) -> Pointer:
        """`head` is where a head's pages start in the first slab."""
        return self._slab(head, page) + page % SLAB_PAGES * self.key_page_bytes

    def value_page(self, head: Pointer, page: Value) -> Pointer:
        values = self._slab(head, page) + SLAB_PAGES * self.key_page_bytes
        return values + page % SLAB_PAGES * self.value_page_bytes

    def _slab(self, head: Pointer, page: Value) -> Pointer:
        return head + page // SLAB_PAGES * self.size(SLAB_PAGES)


class Segment:
    """A task's share of a batch: one KV head of up to SEGMENT_TOKENS consecutive tokens of a sequence.

    `segments` holds for each: its first row, tokens and first slot, the slot after the text under full
    attention (its chunk, or a decoder's prompt), and where its pages start in `pages`.
    """

    def __init__(
        self,
        layout: CacheLayout,
        task: Task,
        cache: Pointer,
        count: Pointer,
        segments: Pointer,
        pages: Pointer,
        shares: int = 1,
    ) -> None:
        """So many tasks share each KV head."""
        self.layout, self.share = layout, task.index // count[0]
        self.head = self.share // shares
        record = segments + task.index % count[0] * SEGMENT_FIELDS
        self.first_row, self.tokens, self.first_slot, self.text_end, table = (
            as_index(record[n]) for n in range(SEGMENT_FIELDS)
        )
        self._pages, self._cache = pages + table, cache + self.head * layout.head_bytes

    def keys(self, slot: Value) -> Pointer:
        """The keys of the page that holds `slot`."""
        return self.layout.key_page(self._cache, as_index(self._pages[slot // PAGE_TOKENS]))

    def values(self, slot: Value) -> Pointer:
        return self.layout.value_page(self._cache, as_index(self._pages[slot // PAGE_TOKENS]))


@cache
def store_kv(layout: CacheLayout) -> TaskKernel:
    op = layout.op

    @task_kernel("store KV", 4 * (max(op.key_size, op.value_size) + LANES))
    def kernel(
        task: Task, cache: Bytes, keys: Floats, values: Floats, count: Longs, segments: Ints, pages: Ints
    ) -> None:
        segment = Segment(layout, task, cache, count, segments, pages)
        values = keys if layout.is_latent else values
        for token in loop(segment.tokens):
            row, slot = segment.first_row + token, segment.first_slot + token
            key = row_of(keys, row, op.kv_heads * op.key_size) + segment.head * op.key_size
            value = row_of(values, row, op.kv_heads * op.value_size) + segment.head * op.value_size
            key_page, value_page, place = segment.keys(slot), segment.values(slot), slot % PAGE_TOKENS
            for offset, units in encode_head(layout.keys, key, op.key_size, task.scratch):
                stored = interleaved(key_page, offset, units.type * 1) + place
                for lane in range(units.type.lanes):
                    stored[lane * PAGE_TOKENS] = units.lane(lane) if units.type.lanes > 1 else units
            value_row = value_page + place * layout.values.row_bytes(op.value_size)
            for offset, units in encode_head(layout.values, value, op.value_size, task.scratch):
                (value_row + offset).view(units.type * 1)[0] = units

    return kernel


def encode_head(kind: CacheType, head: Pointer, size: int, scratch: Pointer) -> Iterator[tuple[Index, Value]]:
    floats = scratch.view(f32)
    for column, count in vectors(size):
        floats[column] = head.vector(column, count)
    kind.rotate(floats, size)
    return kind.encode(floats, size)
