"""One panel of quantized weights times any number of rounded rows.

Sums within a block are exact integers, and blocks add up in order as floats. So a row's result
is the same whichever tile it falls in, and on any instruction set.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from puna.jit.arithmetic import fma, minimum
from puna.jit.control import keep_order, leave, loop, tiles, when
from puna.jit.pointers import Bytes, Floats, Int, Longs, Pointer
from puna.jit.trace import Kernel, target
from puna.jit.types import LANES, f32, i32
from puna.jit.values import Index, Value, Variable, zeros
from puna.kernels.coding import Coding, Packed, Staged, Weights
from puna.kernels.panels import PANEL_ROWS, PANEL_VECTORS
from puna.kernels.tasks import prefetch_weights

SLICE_COLUMNS = 256  # So much of a panel, unpacked, stays in the first-level cache.
SCRATCH_BYTES = 16384
PREFETCH_BYTES = 8192


class BlockTile:
    """The products of one block, for some vectors of weights and some rows, held in registers."""

    def __init__(self, coding: Coding, weights: Sequence[Weights], rows: Sequence[Pointer]) -> None:
        self.coding, self.weights, self.rows = coding, weights, rows
        self.cells = [(w, r) for r in range(len(rows)) for w in range(len(weights))]
        starts = self._weighted_sums() if coding.bias else dict.fromkeys(self.cells, zeros(i32))
        self.sums = {cell: Variable(start) for cell, start in starts.items()}

    def add_group(self, group: Index) -> None:
        coding, isa, quads = self.coding, target(), self.coding.unpack.group // 4
        scales = [each.get("group_scale", group) if coding.groups > 1 else None for each in self.weights]
        dots = {
            (w, r): isa.byte_dot(isa, coding.unpack.largest, self.sums[w, r], scales[w])
            for w, r in self.cells
        }
        for (_, r), dot in dots.items() if coding.paired else ():
            dot.start_from(coding.rounding.sums(self.rows[r])[group].splat())
        for place in range(quads):
            weights = [each.get("quad", group * quads + place) for each in self.weights]
            for r, row in enumerate(self.rows):
                activations = coding.rounding.quad(row, group * quads + place)
                for w, quad in enumerate(weights):
                    dots[w, r].add(quad, activations)
        for cell, dot in dots.items():
            self.sums[cell].set(dot.result())
        keep_order()

    def settle(self) -> None:
        """Left alone, LLVM puts off the arithmetic of many groups, and narrow registers then run out."""
        if self.coding.groups > 1 and target().register_lanes < LANES:
            for total in self.sums.values():
                Pointer.holding(total)

    def add_to(self, out: Pointer) -> None:
        scales = [each.get("scale").view(f32) for each in self.weights]
        values = {(w, r): self.sums[w, r].to(f32) * scales[w] for w, r in self.cells}
        if self.coding.unpack.has_offset:
            offsets = [each.get("offset").view(f32) for each in self.weights]
            for (w, r), weighted in self._weighted_sums().items():
                values[w, r] = fma(weighted.to(f32), offsets[w], values[w, r])
        for (w, r), value in values.items():
            place = r * PANEL_ROWS + w * LANES
            out[place] = fma(value, self.coding.rounding.scale(self.rows[r])[0], out.vector(place))

    def _weighted_sums(self) -> dict[tuple[int, int], Value]:
        coding = self.coding
        sums = [coding.rounding.sums(row, coding.unpack.group) for row in self.rows]
        if coding.groups == 1:
            return {(w, r): sums[r][0].splat() for w, r in self.cells}
        totals = dict.fromkeys(self.cells, zeros(i32))
        for pair in range(coding.groups // 2):
            weights = [each.get("sum_weights", pair) for each in self.weights]
            for w, r in self.cells:
                totals[w, r] = target().dot_pairs(totals[w, r], weights[w], sums[r][pair].splat())
        return totals


def _halves(vectors: int) -> Iterable[list[Index]]:
    """The vectors of a panel, so many at a time."""
    if vectors == PANEL_VECTORS:
        return [list(range(PANEL_VECTORS))]
    return ([half] for half in loop(PANEL_VECTORS))


@cache
def byte_product(coding: Coding) -> Kernel:
    """`out[r, :] = panel @ row r`, for the `count` rows whose addresses are in `rows`.

    It may write further rows of `out`, up to the size of one tile.
    """
    block_bytes, row_block_bytes = PANEL_ROWS * coding.format.size, coding.rounding.size
    slice_blocks = SLICE_COLUMNS // coding.format.columns

    def few_rows(panel: Pointer, blocks: Value, rows: list[Pointer], out: Pointer, vectors: int) -> None:
        shares = PANEL_VECTORS // vectors * coding.groups
        for block in loop(blocks):
            packed = panel + block * block_bytes
            for halves in _halves(vectors):
                weights = [Packed(coding, packed, half) for half in halves]
                tile = BlockTile(coding, weights, [row + block * row_block_bytes for row in rows])
                for group in range(coding.groups):
                    share = halves[0] * coding.groups + group
                    prefetch_weights(packed + PREFETCH_BYTES, block_bytes, share, shares)
                    tile.add_group(group)
                    tile.settle()
                tile.add_to(out + halves[0] * LANES)

    def many_rows(
        panel: Pointer, blocks: Value, rows: list[Pointer], out: Pointer, scratch: Pointer, fetches: Value
    ) -> None:
        for block in loop(blocks):
            upcoming = panel + block * block_bytes + max(2 * slice_blocks * block_bytes, PREFETCH_BYTES)
            for halves in _halves(target().byte_tile.vectors):
                weights = [Staged(coding, scratch, block, half) for half in halves]
                tile = BlockTile(coding, weights, [row + block * row_block_bytes for row in rows])
                for group in loop(coding.groups) if coding.groups > 1 else [0]:
                    with when(fetches):
                        prefetch_weights(upcoming, block_bytes, group, coding.groups)
                    tile.add_group(group)
                tile.add_to(out + halves[0] * LANES)

    def kernel(panel: Bytes, blocks: Int, rows: Longs, count: Int, out: Floats, scratch: Bytes) -> None:
        for place in loop(0, count * PANEL_ROWS, LANES):
            out[place] = zeros()
        for vectors, size in target().direct_tiles:
            with when(count <= size):
                repeating_last = [Pointer.at(rows[minimum(count - 1, r)]) for r in range(size)]
                few_rows(panel, blocks, repeating_last, out, vectors)
                leave()
        for first in loop(0, blocks, slice_blocks):
            packed, taken = panel + first * block_bytes, minimum(blocks - first, slice_blocks)
            for block in loop(taken):
                for half in loop(PANEL_VECTORS):
                    weights = Packed(coding, packed + block * block_bytes, half)
                    Staged(coding, scratch, block, half).fill(weights)
            for row, size in tiles(count, [target().byte_tile.tokens, 4, 2]):
                starts = [Pointer.at(rows[row + r]) + first * row_block_bytes for r in range(size)]
                many_rows(packed, taken, starts, out + row * PANEL_ROWS, scratch, fetches=row.equals(0))

    return kernel
