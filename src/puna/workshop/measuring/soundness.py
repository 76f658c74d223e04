"""Finds weights that are not numbers. Running would miss those of a rare token or expert until late."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from puna.backends.cpu.machine import default_threads
from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.errors import ModelFileError
from puna.formats.blocks import BlockFormat
from puna.formats.reader import GGUFFile
from puna.jit import host
from puna.kernels.measuring import SCAN_BLOCKS, find_non_finite

# The exponent's bits, among a number's top 16.
HALF_EXPONENT, FLOAT_EXPONENT = 0x7C00, 0x7F80


def require_finite(file: GGUFFile, threads: int | None) -> None:
    isa, found = host.selected(), np.zeros(1, np.int64)
    with closing(Pool(threads or default_threads(), 0, isa)) as pool:
        for name, tensor in file.tensors.items():
            size, start = tensor.format.size, tensor.data.ctypes.data
            blocks = tensor.data.size // size
            for offset, exponent in _floats_in(tensor.format):
                arguments = [found.ctypes.data, start + offset, blocks, size, exponent]
                pool.run(Program([[BoundCall(find_non_finite, arguments, -(-blocks // SCAN_BLOCKS))]], isa))
            tensor.release()
            if found[0]:
                raise ModelFileError(f"{file.path}: tensor {name!r:.100} holds NaN or infinite weights")


def _floats_in(format: BlockFormat) -> Iterator[tuple[int, int]]:
    """Where a block has the top 16 bits of a weight or scale, and their exponent."""
    for field, size in format.fields:
        if field in ("d", "m", "dmin") or format.name in ("F32", "F16", "BF16"):
            is_half = size == 2 and format.name != "BF16"
            yield format.locate(field)[0] + size - 2, HALF_EXPONENT if is_half else FLOAT_EXPONENT
