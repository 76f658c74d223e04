"""The most that this machine's memory and cores deliver."""

import time
from dataclasses import dataclass

from puna.backends.cpu.machine import allocate, available_memory
from puna.backends.cpu.pool import BoundCall, Pool, Program
from puna.jit.isa import InstructionSet
from puna.jit.types import VECTOR_BYTES
from puna.kernels.probes import QUADS, multiply_bytes, read_memory

TASK_BYTES, MOST_TASKS = 2**22, 256  # In all, far more than any cache holds.
TURNS = 20_000


@dataclass(frozen=True)
class Ceilings:
    bytes_per_second: float
    operations_per_second: float  # A product of two bytes, and its addition, count as two.


def measure_ceilings(isa: InstructionSet, threads: int) -> Ceilings:
    reads, products = max(min(MOST_TASKS, available_memory() // 4 // TASK_BYTES), 1), 32 * threads
    memory, pool = allocate(reads * TASK_BYTES), Pool(threads, VECTOR_BYTES, isa)
    memory[:] = 1  # Untouched pages would all be one page of zeros.

    def best_seconds(call: BoundCall) -> float:
        program, times = Program([[call]], isa), []
        for _ in range(5):
            began = time.perf_counter()
            pool.run(program)
            times.append(time.perf_counter() - began)
        return min(times)

    reading = best_seconds(BoundCall(read_memory, [memory.ctypes.data, TASK_BYTES // 4], reads))
    multiplying = best_seconds(BoundCall(multiply_bytes, [memory.ctypes.data, TURNS], products))
    operations = products * TURNS * isa.byte_tile.vectors * isa.byte_tile.tokens * QUADS * 2 * VECTOR_BYTES
    return Ceilings(memory.size / reading, operations / multiplying)
