"""A batch, checked and laid out where the kernels read it."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate
from puna.backends.cpu.settings import Settings
from puna.errors import InputError
from puna.graph import ops
from puna.graph.batch import Batch, Chunk, pages_for
from puna.graph.tensor import Tensor, first_table
from puna.kernels.kv_cache import SEGMENT_FIELDS, SEGMENT_TOKENS
from puna.kernels.recurrence import LEG_FIELDS
from puna.kernels.tasks import row_stride

KINDS = ("tokens", "selected", "outputs", "segments", "chunks", "selected_segments")
LISTS = (*KINDS, "positions", "types", "pages", "window_pages", "legs", "selected_positions")


class Scales(NamedTuple):
    """An adapter's, for one kind of rows."""

    by_row: NDArray[np.float32]
    in_use: NDArray[np.int64]  # One word, which is 0 if all of them are, and otherwise 1.


class Inputs:
    """`selected` lists rows among the tokens, and `outputs` rows among the selected."""

    def __init__(self, settings: Settings, max_outputs: int, tensors: Sequence[Tensor]) -> None:
        max_tokens, page_count = settings.max_tokens, settings.page_count
        self.max_tokens, self.max_outputs, self._page_count = max_tokens, max_outputs, page_count
        self._has_windows = settings.window_page_count > 0
        self._selects_queries = any(
            isinstance(each.op, ops.Attention | ops.Rope) and each.rows.kind == "selected" for each in tensors
        )
        self._state_count = settings.state_count * any(isinstance(each.op, ops.Recurrent) for each in tensors)
        tables = [each.op for each in tensors if isinstance(each.op, ops.Embed)]
        self._limits = {"pages": page_count}  # The numbers in these lists are used as indices.
        self._limits |= {"window_pages": settings.window_page_count} if self._has_windows else {}
        for each in sorted(tables, key=lambda each: -each.table.shape[0]):
            self._limits[each.by] = each.table.shape[0]
        self._width = first_table(tensors).width
        self._counts = np.zeros(len(KINDS), np.int64)
        # Sequences share pages, so each may list them all. Only the part in use takes memory.
        per_token = {"segments": SEGMENT_FIELDS, "pages": page_count, "chunks": 2, "legs": LEG_FIELDS}
        per_token["selected_segments"] = SEGMENT_FIELDS
        per_token["window_pages"] = page_count if self._has_windows else 1
        self.lists = {name: allocate(4 * max_tokens * per_token.get(name, 1)) for name in LISTS}
        self.vectors = (
            allocate(4 * max_tokens * row_stride(self._width)).view(np.float32).reshape(max_tokens, -1)
        )
        self._scales: dict[tuple[ops.AdapterScale, str], Scales] = {}
        # With the CPU's caches as cold as a step leaves them, `struct` writes much faster than NumPy.
        self._views, self._counts_view = [each.data for each in self.lists.values()], self._counts.data

    def count(self, kind: str) -> NDArray[np.int64]:
        """The word that says how many of these the batch has."""
        return self._counts[KINDS.index(kind) :][:1]

    def scales(self, op: ops.AdapterScale, kind: str) -> Scales:
        """Every later batch fills them."""
        empty = Scales(np.zeros(self.max_tokens, np.float32), np.zeros(1, np.int64))
        return self._scales.setdefault((op, kind), empty)

    def fill(self, batch: Batch) -> None:
        """Kernels check nothing, so this checks everything."""
        lists: dict[str, list[int]] = {name: [] for name in LISTS}
        tokens, selected, outputs, segments, chunks, runs, positions, types, pages, window_pages, legs, _ = (
            lists.values()
        )
        given = []
        for chunk in batch:
            row, count, own = len(tokens), len(chunk.tokens), chunk.selected
            self._check(chunk, count, own)
            first, end = chunk.first_slot, chunk.first_slot + count
            for start in range(0, count, SEGMENT_TOKENS):
                size = min(SEGMENT_TOKENS, count - start)
                segments += row + start, size, first + start, chunk.encoded or end, len(pages)
            if self._selects_queries:
                runs += _selected_segments(chunk, len(selected), len(pages))
                lists["selected_positions"] += [chunk.positions[each] for each in own]
            tokens += chunk.tokens
            positions += chunk.positions
            types += chunk.types or [0] * count
            pages += chunk.pages[: pages_for(end)]
            window_pages += chunk.window_pages[: pages_for(end)] if self._has_windows else ()
            if self._state_count:
                chunks += len(legs) // LEG_FIELDS, len(legs) // LEG_FIELDS + len(chunk.legs)
                legs += self._legs(chunk, row)
            selected += [row + each for each in own]
            outputs += range(len(selected) - chunk.outputs, len(selected))
            if chunk.vectors is not None:
                given.append((slice(row + count - len(chunk.vectors), row + count), chunk.vectors))
        if not 0 < len(tokens) <= self.max_tokens or len(outputs) > self.max_outputs:
            raise InputError(
                f"a step takes 1 to {self.max_tokens} tokens and at most {self.max_outputs} outputs"
            )
        if self._has_windows and len(window_pages) != len(pages):
            raise InputError("a chunk lacks pages for its window")
        for name, limit in self._limits.items():
            if min(lists[name]) < 0 or max(lists[name]) >= limit:
                raise InputError(f"{name} must be from 0 to {limit - 1}")
        for rows, vectors in given:
            self.vectors[rows, : self._width], tokens[rows] = vectors, [-1] * len(vectors)
        for (op, kind), scales in self._scales.items():
            by_row = [scale for chunk in batch for scale in chunk.row_scales(op, kind)]
            scales.by_row[: len(by_row)], scales.in_use[0] = by_row, any(by_row)
        for view, numbers in zip(self._views, lists.values(), strict=True):
            struct.pack_into(f"{len(numbers)}i", view, 0, *numbers)
        counts = len(tokens), len(selected), len(outputs), len(segments) // SEGMENT_FIELDS, len(batch)
        struct.pack_into("6q", self._counts_view, 0, *counts, len(runs) // SEGMENT_FIELDS)

    def _legs(self, chunk: Chunk, row: int) -> list[int]:
        """The slot after the last is never written, and so serves as the state before any token."""
        fields, slots, end = list[int](), range(self._state_count), row + len(chunk.tokens)
        for count, source, target in chunk.legs:
            if count < 1 or target not in slots or not (source is None or source in slots):
                raise InputError(f"a leg takes tokens, and slots from 0 to {self._state_count - 1}")
            fields += row, row + count, self._state_count if source is None else source, target
            row += count
        if row != end:
            raise InputError("a chunk's legs and tokens do not agree")
        return fields

    def _check(self, chunk: Chunk, count: int, selected: Sequence[int]) -> None:
        if not (
            0 < count == len(chunk.positions)
            and len(chunk.types) in (0, count)
            and len(selected) <= count
            and (not selected or 0 <= min(selected) <= max(selected) < count)
            and 0 <= chunk.outputs <= len(selected)
            and (chunk.outputs == 0 or chunk.picked or selected[-1] == count - 1)
            and (chunk.vectors is None or len(chunk.vectors) <= count)
        ):
            raise InputError("a chunk's tokens, positions and outputs do not agree")
        if not 0 <= chunk.encoded <= max(chunk.first_slot, 0):
            raise InputError("a decoder's tokens must follow its encoded prompt")
        if chunk.first_slot < 0 or pages_for(chunk.first_slot + count) > min(
            len(chunk.pages), self._page_count
        ):
            raise InputError("a chunk lacks pages for its tokens")


def _selected_segments(chunk: Chunk, row: int, first_page: int) -> list[int]:
    """They make whole segments if they are neighbours, and otherwise one each."""
    own, end = chunk.selected, chunk.encoded or chunk.first_slot + len(chunk.tokens)
    size, fields = SEGMENT_TOKENS if isinstance(own, range) and own.step == 1 else 1, list[int]()
    for start in range(0, len(own), size):
        fields += row + start, min(size, len(own) - start), chunk.first_slot + own[start], end, first_page
    return fields
