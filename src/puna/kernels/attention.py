"""Attention over paged keys and values.

A task's rows are its tokens' queries for heads that share one KV head, so that each key is
read once for all of them. The context is cut into spans at fixed slots. Each span gets a softmax
of its own, and spans merge in order, so a row's result does not depend on the rows beside it.
"""

from functools import cache

from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS
from puna.jit.arithmetic import maximum, minimum
from puna.jit.control import loop, tiles, when
from puna.jit.pointers import Bytes, Floats, Ints, Longs
from puna.jit.trace import target
from puna.jit.values import as_index
from puna.kernels.attention_rows import MOST_TILE_ROWS, SPAN, TILE_FLOATS, Rows
from puna.kernels.attention_tiles import Tile
from puna.kernels.kv_cache import SEGMENT_TOKENS, CacheLayout, Segment
from puna.kernels.tasks import Task, TaskKernel, task_kernel


def heads_in_a_task(op: ops.Attention, threads: int) -> int:
    """All that share a KV head, unless they would overflow the cache or leave threads idle in decoding."""
    group = op.heads // op.kv_heads
    most = min(MOST_TILE_ROWS, max(op.heads // threads, 2))
    return max(count for count in range(1, most + 1) if group % count == 0)


@cache
def attend(layout: CacheLayout, op: ops.Attention, group: int) -> TaskKernel:
    """Its operands are the slopes, or the table with each end repeated for a vector, and then the sinks."""
    scratch_floats = TILE_FLOATS + SEGMENT_TOKENS * group * Rows.state_floats(op)

    @task_kernel("attention", 4 * scratch_floats)
    def kernel(
        task: Task, out: Floats, queries: Floats, cache: Bytes, count: Longs, segments: Ints, pages: Ints
    ) -> None:
        segment = Segment(layout, task, cache, count, segments, pages, op.heads // op.kv_heads // group)
        rows, most = Rows(segment, op, group, task), target().float_tile.tokens
        rows.begin(queries)
        for span in loop(rows.oldest(as_index(0)) // SPAN * SPAN, rows.visible(rows.count - 1), SPAN):
            for first, size in tiles(rows.count, [most, min(group, most), 4]):
                start = span
                if rows.starts_late:  # Earlier pages would only add zeros.
                    start = maximum(rows.oldest(first) // PAGE_TOKENS * PAGE_TOKENS, span)
                slots = minimum(rows.visible(first + (size - 1)), span + SPAN) - start
                with when(slots > 0):
                    tile = Tile(rows, task, first, size, start, slots)
                    tile.score()
                    tile.soften()
                    tile.gather()
        rows.finish(out)

    return kernel
