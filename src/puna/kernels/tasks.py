"""The calling convention that lets threads share any kernel's work."""

from collections.abc import Callable
from dataclasses import dataclass

from puna.jit.control import loop
from puna.jit.pointers import Bytes, Int, Longs, Pointer
from puna.jit.trace import Kernel, argument, parameters, target
from puna.jit.types import LANES
from puna.jit.values import Index, Value

LINE_BYTES, PAGE_BYTES = 64, 4096


@dataclass(frozen=True)
class Task:
    """One piece of a kernel's work. It writes what no other task reads or writes."""

    index: Value
    scratch: Pointer  # The thread's own memory.
    operands: Pointer  # The arguments that follow the named ones, as 64-bit words.


@dataclass(frozen=True)
class TaskKernel:
    name: str
    run: Kernel  # (arguments, first task, end task, scratch)
    scratch_bytes: int


def task_kernel(name: str, scratch_bytes: int = 0) -> Callable[[Kernel], TaskKernel]:
    """Make a kernel from a function of a `Task` and annotated arguments."""

    def decorate(body: Kernel) -> TaskKernel:
        def run(arguments: Longs, first: Int, end: Int, scratch: Bytes) -> None:
            named = [argument(kind, arguments[place]) for place, kind in enumerate(parameters(body)[1:])]
            for index in loop(first, end):
                body(Task(index, scratch, arguments + len(named)), *named)

        return TaskKernel(name, run, scratch_bytes)

    return decorate


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def row_stride(width: int) -> int:
    """Floats from one row of a tensor to the next. Kernels may write anything past the row's width."""
    stride = rounded_up(width, 2 * LANES)
    # Rows a large power of two apart would all compete for the same few sets of the cache.
    return stride + LANES if stride % 256 == 0 else stride


def row_of(tensor: Pointer, row: Index, width: int) -> Pointer:
    return tensor + row * row_stride(width)


def prefetch_share(start: Pointer, size: int, share: Index, shares: int, level: int = 2) -> None:
    """Fetch one share of `size` bytes. Spread over the arithmetic, the fetches hide behind it."""
    for offset in range(0, size // shares, LINE_BYTES):
        (start + share * (size // shares)).prefetch(offset, level=level)


def prefetch_weights(start: Pointer, size: int, share: Index, shares: int) -> None:
    """The same, for memory that is read straight on. Several pages may be fetched side by side."""
    streams, level = target().memory_streams, target().weights_cache_level
    if streams == 1:
        prefetch_share(start, size, share, shares, level)
        return
    stretch = streams * PAGE_BYTES
    # The further the reader is through one stretch, the further we are through each page of a later one.
    ahead = (start + share * (size // shares)).address + (stretch - PAGE_BYTES * 3 // 2)
    first = Pointer.at((ahead & -stretch) + (ahead & stretch - 1) // streams)
    for offset in range(0, -(-size // shares // streams), LINE_BYTES):
        for stream in range(streams):
            first.prefetch(stream * PAGE_BYTES + offset, level=level)
