"""A graph's matrices, repacked into panels as far as memory allows."""

import math
from collections.abc import Iterable
from contextlib import closing
from itertools import groupby

from puna.backends.cpu.machine import allocate, lock
from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.backends.cpu.settings import Settings
from puna.errors import UnsupportedError
from puna.formats.tensor import StoredTensor
from puna.graph import ops
from puna.graph.tensor import Tensor
from puna.kernels.panels import panel_bytes, panel_count, repack
from puna.kernels.tasks import LINE_BYTES, rounded_up
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS
from puna.progress import Progress, Reporter

LOT_BYTES = 2**26  # Packed at a time. Until a lot is done, it is in memory twice.


def check_types(tensors: Iterable[Tensor]) -> None:
    known = [*FLOAT_FORMATS, *QUANTIZED_FORMATS]
    for tensor in tensors:
        match tensor.op:
            case ops.MatMul(stored) | ops.Embed(stored) | ops.Parameter(stored) if (
                stored.format.name not in known
            ):
                raise UnsupportedError(
                    f"tensor {stored.name} has type {stored.format.name}, which Puna does not run"
                )


def matrices_of(tensors: Iterable[Tensor]) -> list[StoredTensor]:
    return list({tensor.op.weight: None for tensor in tensors if isinstance(tensor.op, ops.MatMul)})


def _panels(matrix: StoredTensor) -> int:
    return math.prod(matrix.shape[:-2]) * panel_count(matrix.shape[-2])


def packed_bytes(matrix: StoredTensor) -> int:
    return rounded_up(_panels(matrix) * panel_bytes(matrix.format, matrix.shape[-1]), LINE_BYTES)


class Weights:
    """Packed matrices lie in the order of their use, so that fetching ahead runs on into the next one."""

    def __init__(self, tensors: list[Tensor], settings: Settings) -> None:
        self._settings, self._matrices = settings, matrices_of(tensors)
        self.tables = {tensor.op.table for tensor in tensors if isinstance(tensor.op, ops.Embed)}
        self.packed: dict[StoredTensor, int] = {}  # The offset of each.
        size = 0
        # Experts come last, since a token reads only a few of them.
        for matrix in sorted(self._matrices, key=lambda matrix: len(matrix.shape)):
            if size + packed_bytes(matrix) <= settings.weight_budget:
                self.packed[matrix], size = size, size + packed_bytes(matrix)
        self._memory = allocate(size)

    def address(self, matrix: StoredTensor) -> int:
        return int(
            self._memory.ctypes.data + self.packed[matrix]
            if matrix in self.packed
            else matrix.data.ctypes.data
        )

    def load(self, report: Reporter) -> None:
        done, total = 0, sum(matrix.data.size for matrix in self.packed)
        with closing(Pool(self._settings.threads, 0, self._settings.isa)) as pool:
            for _, lot in groupby(self.packed, key=lambda matrix: self.packed[matrix] // LOT_BYTES):
                report(Progress("load", done, total))
                matrices = list(lot)
                pool.run(Program([[self._repack(matrix) for matrix in matrices]], self._settings.isa))
                for matrix in matrices:
                    matrix.release(needed_again=matrix in self.tables)
                    done += matrix.data.size
        if self._settings.locks_weights:
            read_in_place = self.tables | {each for each in self._matrices if each not in self.packed}
            for memory in [self._memory, *(each.data for each in read_in_place)]:
                lock(memory)
        report(Progress("load", total, total))

    def _repack(self, matrix: StoredTensor) -> BoundCall:
        rows, columns = matrix.shape[-2:]
        arguments = [matrix.data.ctypes.data, self.address(matrix), rows, columns // matrix.format.columns]
        return BoundCall(repack(matrix.format), arguments, _panels(matrix))
