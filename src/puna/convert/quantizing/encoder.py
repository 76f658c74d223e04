"""From a tensor in one format to its bytes in another, a piece at a time and on all threads."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate, default_threads
from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.errors import InputError, ModelFileError
from puna.formats.blocks import FORMATS, BlockFormat
from puna.formats.tensor import StoredTensor
from puna.jit import host
from puna.kernels.quantize.tiles import TILE, encode_tiles, find_largest
from puna.kernels.rows import embed_rows
from puna.kernels.tasks import row_stride

PIECE_SIZE = 1 << 20  # In numbers.
# The magnitude from which a format would store an infinity. The others have at least a half's range.
LIMITS = {"F32": math.inf, "F16": 65520.0, "BF16": 2.0**128 - 2.0**119, "Q8_0": 65520.0 * 127}
_LEAST_IMPORTANCE = 1e-9  # Of a row's largest. A column that a text left idle still counts for something.


class Encoder:
    """Holds threads until it is closed. Sources are in any format that Puna runs."""

    def __init__(self, threads: int | None = None) -> None:
        self._isa = host.selected()
        scratch = encode_tiles(FORMATS["Q6_K"]).scratch_bytes  # No format has longer blocks.
        self._pool = Pool(threads or default_threads(), scratch, self._isa)
        self._make_room(PIECE_SIZE // TILE)

    def close(self) -> None:
        self._pool.close()

    def check(self, tensor: StoredTensor, format: BlockFormat) -> None:
        """Raise what `encode` would, in a fraction of its time."""
        for piece in _pieces(tensor, 1):
            self._decode(tensor, piece, format)

    def encode(
        self, tensor: StoredTensor, format: BlockFormat, importance: NDArray[np.float32] | None = None
    ) -> Iterator[NDArray[np.uint8]]:
        """A row must be whole blocks. `importance` is shaped (1 or the number of experts, columns)."""
        if importance is None:
            importance = np.ones((1, format.columns), np.float32)
        elif importance.shape[1] != tensor.shape[-1]:
            raise InputError(f"the importance of {tensor.name!r} has the wrong number of columns")
        rows, done = [_relative(row) for row in importance], 0
        for piece in _pieces(tensor, len(rows)):
            row, tiles = rows[done * len(rows) // tensor.data.size], self._decode(tensor, piece, format)
            out = np.empty(format.row_bytes(tiles * TILE), np.uint8)
            arguments = [
                out.ctypes.data,
                self._floats.ctypes.data,
                row.ctypes.data,
                row.size // format.columns,
            ]
            self._pool.run(Program([[BoundCall(encode_tiles(format), arguments, tiles)]], self._isa))
            done += piece.size
            yield out[: format.row_bytes(piece.size // tensor.format.size * tensor.format.columns)]

    def _decode(self, tensor: StoredTensor, piece: NDArray[np.uint8], format: BlockFormat) -> int:
        """Fill tiles with floats that `format` can hold, and return their count."""
        tiles, rest = divmod(piece.size, tile_bytes := tensor.format.row_bytes(TILE))
        if rest:
            tiles, piece = tiles + 1, np.concatenate([piece, np.zeros(tile_bytes - rest, np.uint8)])
        if tiles > self._ids.size:
            self._make_room(tiles)
        floats, decode = self._floats.ctypes.data, embed_rows(tensor.format, TILE, False)
        calls = [
            BoundCall(decode, [floats, piece.ctypes.data, self._ids.ctypes.data, 0], tiles),
            BoundCall(find_largest, [self._largest.ctypes.data, floats], tiles),
        ]
        self._pool.run(Program([[call] for call in calls], self._isa))
        check_largest(tensor.name, float(self._largest[:tiles].max()), format.name)
        return tiles

    def _make_room(self, tiles: int) -> None:
        self._floats = allocate(4 * tiles * row_stride(TILE))
        self._ids, self._largest = np.arange(tiles, dtype=np.int32), np.empty(tiles, np.float32)


def check_largest(tensor: str, largest: float, format_name: str) -> None:
    if not math.isfinite(largest):
        raise ModelFileError(f"tensor {tensor!r} holds a NaN or an infinity")
    if largest >= LIMITS.get(format_name, LIMITS["F16"]):
        raise InputError(f"tensor {tensor!r} holds {largest:g}, too large for {format_name}; use bf16 or f32")


def _pieces(tensor: StoredTensor, parts: int) -> Iterator[NDArray[np.uint8]]:
    """Runs of whole rows, none of which crosses from one of the equal parts to the next."""
    step = max(1, PIECE_SIZE // tensor.shape[-1]) * tensor.format.row_bytes(tensor.shape[-1])
    for part in tensor.data.reshape(parts, -1):
        yield from (part[start : start + step] for start in range(0, part.size, step))


def _relative(importance: NDArray[np.float32]) -> NDArray[np.float32]:
    if not (largest := importance.max()) > 0:  # An expert that the text never reached.
        return np.ones(importance.size, np.float32)
    return np.ascontiguousarray(np.maximum(importance / largest, _LEAST_IMPORTANCE), np.float32)
