"""A batch, checked and laid out where the kernels read it."""

import numpy as np

from puna.backends.cpu.machine import allocate
from puna.errors import InputError
from puna.graph.batch import Batch, pages_for
from puna.kernels.kv_cache import SEGMENT_FIELDS, SEGMENT_TOKENS


class Inputs:
    def __init__(self, max_tokens: int, max_outputs: int, page_count: int, vocabulary_size: int) -> None:
        self.max_tokens, self.max_outputs = max_tokens, max_outputs
        self._page_count, self._vocabulary_size = page_count, vocabulary_size
        self.counts = np.zeros(3, np.int64)  # Tokens, outputs, segments.
        self.tokens = np.zeros(max_tokens, np.int32)
        self.positions = np.zeros(max_tokens, np.int32)
        self.output_rows = np.zeros(max_outputs, np.int32)
        self.segments = np.zeros(max_tokens * SEGMENT_FIELDS, np.int32)
        # Sequences share pages, so each may list them all. Only the part in use takes memory.
        self.pages = allocate(4 * max_tokens * page_count).view(np.int32)

    def count_address(self, kind: str) -> int:
        return int(self.counts.ctypes.data + 8 * ["tokens", "outputs", "segments"].index(kind))

    def fill(self, batch: Batch) -> dict[str, int]:
        """Returns the count of each kind of row. Kernels check nothing, so this checks everything."""
        tokens: list[int] = []
        positions: list[int] = []
        output_rows: list[int] = []
        segments: list[int] = []
        pages: list[int] = []
        for chunk in batch:
            count, needed = len(chunk.tokens), pages_for(chunk.first_slot + len(chunk.tokens))
            sound = count > 0 and len(chunk.positions) == count and 0 <= chunk.outputs <= count
            if not (sound and chunk.first_slot >= 0 and needed <= min(len(chunk.pages), self._page_count)):
                raise InputError("a chunk's tokens, positions, outputs and pages do not agree")
            for start in range(0, count, SEGMENT_TOKENS):
                segments += (
                    len(tokens) + start,
                    min(SEGMENT_TOKENS, count - start),
                    chunk.first_slot + start,
                    len(pages),
                )
            tokens += chunk.tokens
            positions += chunk.positions
            pages += chunk.pages[:needed]
            output_rows += range(len(tokens) - chunk.outputs, len(tokens))
        if not 0 < len(tokens) <= self.max_tokens or len(output_rows) > self.max_outputs:
            raise InputError(
                f"a step takes 1 to {self.max_tokens} tokens and at most {self.max_outputs} outputs"
            )
        if min(tokens) < 0 or max(tokens) >= self._vocabulary_size:
            raise InputError(f"token ids must be from 0 to {self._vocabulary_size - 1}")
        if min(pages) < 0 or max(pages) >= self._page_count:
            raise InputError(f"pages must be from 0 to {self._page_count - 1}")
        self.tokens[: len(tokens)] = tokens
        self.positions[: len(tokens)] = positions
        self.output_rows[: len(output_rows)] = output_rows
        self.segments[: len(segments)] = segments
        self.pages[: len(pages)] = pages
        self.counts[:] = len(tokens), len(output_rows), len(segments) // SEGMENT_FIELDS
        return {"tokens": len(tokens), "outputs": len(output_rows)}
