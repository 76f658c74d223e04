"""One panel of float weights times any number of rows. Each output adds up its columns in order."""

from functools import cache

from puna.formats.blocks import BlockFormat
from puna.jit.arithmetic import fma
from puna.jit.control import loop, tiles
from puna.jit.pointers import Bytes, Floats, Int, Longs, Pointer
from puna.jit.trace import Kernel, target
from puna.jit.types import LANES, f32
from puna.jit.values import Variable, zeros
from puna.kernels.panels import PANEL_ROWS, PANEL_VECTORS, PanelBlock
from puna.kernels.tasks import LINE_BYTES
from puna.kernels.unpack import FLOAT_FORMATS

PREFETCH_BYTES = 4096


@cache
def float_product(format: BlockFormat, vectors: int = PANEL_VECTORS) -> Kernel:
    """`out[r, :] = panel @ row r`, for the `count` rows whose addresses are in `rows`.

    It computes only the panel's first `vectors`, and leaves the rest of `out` as it was.
    """
    widen, column_bytes = FLOAT_FORMATS[format.name], PANEL_ROWS * format.size

    def kernel(panel: Bytes, columns: Int, rows: Longs, count: Int, out: Floats, scratch: Bytes) -> None:
        tile = target().float_tile
        for first, size in tiles(count, [tile.tokens, 4, 2]):
            starts = [Pointer.at(rows[first + r], f32) for r in range(size)]
            width = min(vectors, tile.vectors * tile.tokens // size)
            for half in loop(0, vectors, width):
                sums = [[Variable(zeros()) for _ in range(width)] for _ in starts]
                for column in loop(columns):
                    packed = panel + column * column_bytes
                    for line in range(0, vectors * LANES * format.size, LINE_BYTES):
                        packed.prefetch(PREFETCH_BYTES + line, level=2)
                    weights = [
                        widen(PanelBlock(format, packed, half + w).read("value")) for w in range(width)
                    ]
                    for row, row_sums in zip(starts, sums, strict=True):
                        activation = row[column].splat()
                        for weight, total in zip(weights, row_sums, strict=True):
                            total.set(fma(weight, activation, total))
                for r, row_sums in enumerate(sums):
                    for w, total in enumerate(row_sums):
                        out[(first + r) * PANEL_ROWS + (half + w) * LANES] = total

    return kernel
