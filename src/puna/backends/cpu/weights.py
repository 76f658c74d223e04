"""A graph's matrices, repacked into panels."""

import math
from collections.abc import Iterable

from puna.backends.cpu.machine import allocate
from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.errors import UnsupportedError
from puna.formats.tensor import StoredTensor
from puna.graph import ops
from puna.graph.tensor import Tensor
from puna.jit.isa import InstructionSet
from puna.kernels.panels import panel_bytes, panel_count, repack
from puna.kernels.tasks import LINE_BYTES, rounded_up
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS
from puna.progress import Progress, Reporter


def check_types(tensors: Iterable[Tensor]) -> None:
    known = [*FLOAT_FORMATS, *QUANTIZED_FORMATS]
    for tensor in tensors:
        match tensor.op:
            case ops.MatMul(stored) | ops.Embed(stored) | ops.Parameter(stored) if (
                stored.format.name not in known
            ):
                raise UnsupportedError(
                    f"tensor {stored.name} has type {stored.format.name}; Puna runs {', '.join(known)}"
                )


def matrices_of(tensors: Iterable[Tensor]) -> list[StoredTensor]:
    return list({tensor.op.weight: None for tensor in tensors if isinstance(tensor.op, ops.MatMul)})


def _panels(matrix: StoredTensor) -> int:
    return math.prod(matrix.shape[:-2]) * panel_count(matrix.shape[-2])


def packed_bytes(matrix: StoredTensor) -> int:
    return rounded_up(_panels(matrix) * panel_bytes(matrix.format, matrix.shape[-1]), LINE_BYTES)


class PackedWeights:
    """Matrices lie in the order of their use, so that fetching ahead runs on into the next one."""

    def __init__(self, matrices: list[StoredTensor]) -> None:
        self._memory = allocate(sum(map(packed_bytes, matrices)))
        self.addresses: dict[StoredTensor, int] = {}
        address = self._memory.ctypes.data
        for matrix in matrices:
            self.addresses[matrix] = address
            address += packed_bytes(matrix)

    def load(self, pool: Pool, isa: InstructionSet, report: Reporter) -> None:
        done, total = 0, sum(matrix.data.size for matrix in self.addresses)
        for matrix, address in self.addresses.items():
            report(Progress("load", done, total))
            rows, columns = matrix.shape[-2:]
            arguments = [matrix.data.ctypes.data, address, rows, columns // matrix.format.columns]
            pool.run(Program([[BoundCall(repack(matrix.format), arguments, _panels(matrix))]], isa))
            matrix.release()
            done += matrix.data.size
        report(Progress("load", total, total))
