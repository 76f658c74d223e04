"""Tokens' keys and values outside the pages, where they can be saved, reordered and moved.

A token's record holds, for each layer and each head of it, the key's row and then the value's.
Saved states are made of records, so that their form does not depend on how pages are laid out.
"""

from collections.abc import Iterator
from functools import cache

from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS
from puna.jit.control import loop, vectors, when
from puna.jit.pointers import Bytes, Floats, Int, Ints, Pointer
from puna.jit.types import LANES, Type, f32, u8, u16
from puna.jit.values import Index, as_index
from puna.kernels.kv_cache import CacheLayout, encode_head
from puna.kernels.kv_types import CacheType, interleaved
from puna.kernels.rope import turn_head, turns_width, write_turns
from puna.kernels.tasks import Task, TaskKernel, rounded_up, task_kernel


def head_record_bytes(layout: CacheLayout) -> int:
    return (layout.key_page_bytes + layout.value_page_bytes) // PAGE_TOKENS


def _units(kind: CacheType, columns: int) -> Iterator[tuple[Index, Type]]:
    for block in loop(0, kind.row_bytes(columns), kind.size):
        for offset in range(0, 2 * kind.halves, 2):
            yield block + offset, u16
        for offset in range(2 * kind.halves, kind.size):
            yield block + offset, u8


@cache
def copy_records(layout: CacheLayout, into_pages: bool) -> TaskKernel:
    """A task is one head. A place is a page's number times PAGE_TOKENS, plus a slot within it."""
    key_bytes, value_bytes = layout.key_page_bytes // PAGE_TOKENS, layout.value_page_bytes // PAGE_TOKENS

    def copy(paged: Pointer, recorded: Pointer, count: int) -> None:
        source, destination = (recorded, paged) if into_pages else (paged, recorded)
        destination.store(0, source.vector(0, count), count)

    @task_kernel("copy KV")
    def kernel(task: Task, records: Bytes, stride: Int, tokens: Int, cache: Bytes, places: Ints) -> None:
        head = cache + task.index * layout.head_bytes
        for token in loop(tokens):
            page, slot = as_index(places[token]) // PAGE_TOKENS, as_index(places[token]) % PAGE_TOKENS
            key = records + token * stride + task.index * head_record_bytes(layout)
            keys, value = layout.key_page(head, page), layout.value_page(head, page) + slot * value_bytes
            for offset, unit in _units(layout.keys, layout.op.key_size):
                copy(interleaved(keys, offset, unit) + slot, (key + offset).view(unit), 1)
            for offset, count in vectors(value_bytes):
                copy(value + offset, key + key_bytes + offset, count)

    return kernel


@cache
def move_keys(layout: CacheLayout, rope: ops.Rope) -> TaskKernel:
    """A task is one token, whose keys turn as if it had stood `distances[token]` positions later."""
    kind, size = layout.keys, layout.op.value_size if layout.is_latent else layout.op.key_size
    floats = rounded_up(size, LANES)

    @task_kernel("move keys", 4 * (2 * floats + turns_width(rope)))
    def kernel(task: Task, records: Bytes, stride: Int, frequencies: Floats, distances: Ints) -> None:
        key, turned, turns = (task.scratch.view(f32) + part * floats for part in range(3))
        with when(~distances[task.index].equals(0)):  # Rounding it again would lose a little.
            write_turns(turns, turns_width(rope), frequencies, distances[task.index], magnitude=1.0)
            for head in loop(layout.op.kv_heads):
                row = records + task.index * stride + head * head_record_bytes(layout)
                for column in range(0, size, LANES):
                    key[column] = kind.decode_row(row, column)
                kind.rotate(key, size)
                turn_head(rope, key, turned, turns)
                for offset, units in encode_head(kind, turned, size, key):
                    (row + offset).view(units.type * 1)[0] = units

    return kernel
