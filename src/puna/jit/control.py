"""Loops and branches that run in the kernel. Python's own `range` and `if` run while it is traced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from puna.jit.function import current
from puna.jit.types import LANES, i64
from puna.jit.values import Index, Value, Variable, intrinsic


@contextmanager
def when(condition: Value) -> Iterator[None]:
    function = current()
    inside, after = function.label(), function.label()
    function.enter(inside, f"br {condition.typed}, label %{inside}, label %{after}")
    yield
    function.enter(after)


def while_(condition: Callable[[], Value]) -> Iterator[None]:
    function = current()
    body, after = function.label(), function.label()
    # Testing before the loop and at its foot leaves one branch to a turn, with no optimizer.
    function.enter(body, f"br {condition().typed}, label %{body}, label %{after}")
    yield
    function.enter(after, f"br {condition().typed}, label %{body}, label %{after}")


def loop(first: Index, stop: "Index | None" = None, step: Index = 1) -> Iterator[Value]:
    """Like `range`, with a positive step."""
    if stop is None:
        first, stop = 0, first
    index = Variable(first)
    for _ in while_(lambda: index < stop):
        yield index.get()
        index += step


def vectors(width: int) -> Iterator[tuple[Index, int]]:
    """The start and lane count of each vector in a row. The body is traced again for a short last one."""
    whole = width - width % LANES
    if whole:
        for start in loop(0, whole, LANES):
            yield start, LANES
    if whole < width:
        yield whole, width - whole


def tiles(count: Value, sizes: Sequence[int]) -> Iterator[tuple[Value, int]]:
    """Cover `count` items with (start, size), largest first. The body is traced once for each size."""
    start = Variable(0)
    for size in sorted({*sizes, 1}, reverse=True):
        for _ in while_(lambda: start + size <= count):
            yield start.get(), size
            start += size


def leave() -> None:
    """Return from the kernel."""
    current().enter(current().label(), "ret void")


def ticks() -> Value:
    """The CPU's clock, in a unit of its own."""
    return intrinsic("llvm.readcyclecounter", i64)


def keep_order() -> None:
    """Stop LLVM from moving or merging loads across this point, which would cost it registers."""
    current().emit('fence syncscope("singlethread") seq_cst')
