"""A batch, checked and laid out where the kernels read it."""

import struct

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate
from puna.errors import InputError
from puna.graph.batch import Batch, pages_for
from puna.kernels.kv_cache import SEGMENT_FIELDS, SEGMENT_TOKENS

KINDS = ("tokens", "outputs", "segments")


class Inputs:
    def __init__(self, max_tokens: int, max_outputs: int, page_count: int, vocabulary_size: int) -> None:
        self.max_tokens, self.max_outputs = max_tokens, max_outputs
        self._page_count, self._vocabulary_size = page_count, vocabulary_size
        self._counts = np.zeros(len(KINDS), np.int64)
        # Sequences share pages, so each may list them all. Only the part in use takes memory.
        lengths = max_tokens, max_tokens, max_outputs, max_tokens * SEGMENT_FIELDS, max_tokens * page_count
        arrays = [allocate(4 * length) for length in lengths]
        self.tokens, self.positions, self.output_rows, self.segments, self.pages = arrays
        # With the CPU's caches as cold as a step leaves them, `struct` writes much faster than NumPy.
        self._views, self._counts_view = [each.data for each in arrays], self._counts.data

    def count(self, kind: str) -> NDArray[np.int64]:
        """The word that says how many of these the batch has."""
        return self._counts[KINDS.index(kind) :][:1]

    def fill(self, batch: Batch) -> None:
        """Kernels check nothing, so this checks everything."""
        lists: list[list[int]] = [[], [], [], [], []]
        tokens, positions, output_rows, segments, pages = lists
        for own_tokens, own_positions, first_slot, own_pages, outputs in batch:
            row, count = len(tokens), len(own_tokens)
            needed = pages_for(first_slot + count)
            if not (0 < count == len(own_positions) and 0 <= outputs <= count):
                raise InputError("a chunk's tokens, positions and outputs do not agree")
            if first_slot < 0 or needed > len(own_pages) or needed > self._page_count:
                raise InputError("a chunk lacks pages for its tokens")
            for start in range(0, count, SEGMENT_TOKENS):
                segments += row + start, min(SEGMENT_TOKENS, count - start), first_slot + start, len(pages)
            tokens += own_tokens
            positions += own_positions
            pages += own_pages[:needed]
            output_rows += range(row + count - outputs, row + count)
        if not 0 < len(tokens) <= self.max_tokens or len(output_rows) > self.max_outputs:
            raise InputError(
                f"a step takes 1 to {self.max_tokens} tokens and at most {self.max_outputs} outputs"
            )
        if min(tokens) < 0 or max(tokens) >= self._vocabulary_size:
            raise InputError(f"token ids must be from 0 to {self._vocabulary_size - 1}")
        if min(pages) < 0 or max(pages) >= self._page_count:
            raise InputError(f"pages must be from 0 to {self._page_count - 1}")
        for view, numbers in zip(self._views, lists, strict=True):
            struct.pack_into(f"{len(numbers)}i", view, 0, *numbers)
        struct.pack_into(
            "3q", self._counts_view, 0, len(tokens), len(output_rows), len(segments) // SEGMENT_FIELDS
        )
