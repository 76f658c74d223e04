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
from puna.jit.types import Type, u8, u16, u32
from puna.kernels.measuring import SCAN_BLOCKS, find_non_finite

# The formats whose floats are not halves in fields of their own: an offset, a word, and the exponent's bits.
_EXPONENTS = {
    "F32": (0, u32, 0x7F80_0000),
    "BF16": (0, u16, 0x7F80),
    "MXFP4": (0, u8, 0xFF),
    "IQ1_M": (52, u32, 0x7000_C000),  # Its half is spread over the top four bits of four words.
}


def require_finite(file: GGUFFile, threads: int | None) -> None:
    isa, found = host.selected(), np.zeros(1, np.int64)
    with closing(Pool(threads or default_threads(), 0, isa)) as pool:
        for name, tensor in file.tensors.items():
            size, start = tensor.format.size, tensor.data.ctypes.data
            blocks = tensor.data.size // size
            for offset, word, exponent in _exponents_in(tensor.format):
                arguments = [found.ctypes.data, start + offset, blocks, size, exponent]
                call = BoundCall(find_non_finite(word), arguments, -(-blocks // SCAN_BLOCKS))
                pool.run(Program([[call]], isa))
            tensor.release()
            if found[0]:
                raise ModelFileError(f"{file.path}: tensor {name!r:.100} holds NaN or infinite weights")


def _exponents_in(format: BlockFormat) -> Iterator[tuple[int, Type, int]]:
    if format.name in _EXPONENTS:
        yield _EXPONENTS[format.name]
    for field, size in format.fields:
        if size == 2 and (field in ("d", "m", "dmin") or format.name == "F16"):
            yield format.locate(field)[0], u16, 0x7C00
