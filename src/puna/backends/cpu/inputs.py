"""A batch, checked and laid out where the kernels read it."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate
from puna.errors import InputError
from puna.graph import ops
from puna.graph.batch import Batch, Chunk, pages_for
from puna.graph.tensor import Tensor
from puna.kernels.kv_cache import SEGMENT_FIELDS, SEGMENT_TOKENS
from puna.kernels.tasks import row_stride

KINDS = ("tokens", "selected", "outputs", "segments")
LISTS = (*KINDS, "positions", "types", "pages")


class Inputs:
    """`selected` lists rows among the tokens, and `outputs` rows among the selected."""

    def __init__(self, max_tokens: int, max_outputs: int, page_count: int, tensors: Sequence[Tensor]) -> None:
        self.max_tokens, self.max_outputs, self._page_count = max_tokens, max_outputs, page_count
        tables = [each.op for each in tensors if isinstance(each.op, ops.Embed)]
        self._limits = {"pages": page_count}  # The numbers in these lists are used as indices.
        for each in sorted(tables, key=lambda each: -each.table.shape[0]):
            self._limits[each.by] = each.table.shape[0]
        self._width = max(each.table.shape[1] for each in tables)
        self._counts = np.zeros(len(KINDS), np.int64)
        # Sequences share pages, so each may list them all. Only the part in use takes memory.
        per_token = {"segments": SEGMENT_FIELDS, "pages": page_count}
        self.lists = {name: allocate(4 * max_tokens * per_token.get(name, 1)) for name in LISTS}
        self.vectors = (
            allocate(4 * max_tokens * row_stride(self._width)).view(np.float32).reshape(max_tokens, -1)
        )
        # With the CPU's caches as cold as a step leaves them, `struct` writes much faster than NumPy.
        self._views, self._counts_view = [each.data for each in self.lists.values()], self._counts.data

    def count(self, kind: str) -> NDArray[np.int64]:
        """The word that says how many of these the batch has."""
        return self._counts[KINDS.index(kind) :][:1]

    def fill(self, batch: Batch) -> None:
        """Kernels check nothing, so this checks everything."""
        lists: dict[str, list[int]] = {name: [] for name in LISTS}
        tokens, selected, outputs, segments, positions, types, pages = lists.values()
        given = []
        for chunk in batch:
            row, count, own = len(tokens), len(chunk.tokens), chunk.selected
            self._check(chunk, count, own)
            first, end = chunk.first_slot, chunk.first_slot + count
            for start in range(0, count, SEGMENT_TOKENS):
                segments += row + start, min(SEGMENT_TOKENS, count - start), first + start, end, len(pages)
            tokens += chunk.tokens
            positions += chunk.positions
            types += chunk.types or [0] * count
            pages += chunk.pages[: pages_for(end)]
            selected += range(row + own.start, row + own.stop)
            outputs += range(len(selected) - chunk.outputs, len(selected))
            if chunk.vectors is not None:
                given.append((slice(row + count - len(chunk.vectors), row + count), chunk.vectors))
        if not 0 < len(tokens) <= self.max_tokens or len(outputs) > self.max_outputs:
            raise InputError(
                f"a step takes 1 to {self.max_tokens} tokens and at most {self.max_outputs} outputs"
            )
        for name, limit in self._limits.items():
            if min(lists[name]) < 0 or max(lists[name]) >= limit:
                raise InputError(f"{name} must be from 0 to {limit - 1}")
        for rows, vectors in given:
            self.vectors[rows, : self._width], tokens[rows] = vectors, [-1] * len(vectors)
        for view, numbers in zip(self._views, lists.values(), strict=True):
            struct.pack_into(f"{len(numbers)}i", view, 0, *numbers)
        counts = len(tokens), len(selected), len(outputs), len(segments) // SEGMENT_FIELDS
        struct.pack_into("4q", self._counts_view, 0, *counts)

    def _check(self, chunk: Chunk, count: int, selected: range) -> None:
        if not (
            0 < count == len(chunk.positions)
            and len(chunk.types) in (0, count)
            and 0 <= selected.start <= selected.stop <= count
            and 0 <= chunk.outputs <= len(selected)
            and (chunk.outputs == 0 or selected.stop == count)
            and (chunk.vectors is None or len(chunk.vectors) <= count)
        ):
            raise InputError("a chunk's tokens, positions and outputs do not agree")
        if chunk.first_slot < 0 or pages_for(chunk.first_slot + count) > min(
            len(chunk.pages), self._page_count
        ):
            raise InputError("a chunk lacks pages for its tokens")
