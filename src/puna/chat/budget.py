"""The time and memory that one run of a template may use. Jinja's sandbox limits neither."""

import time
from collections.abc import Iterator, MappingView
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from puna.errors import TemplateError

T = TypeVar("T")

# A size counts characters, and this much for each object.
OBJECT_SIZE = 32
# The limits start here and grow with the input, so a long conversation is never the template's fault.
BASE_SECONDS, SECONDS_PER_INPUT = 2.0, 5e-6
BASE_SIZE, SIZE_PER_INPUT = 2**22, 4
# All values together, freed or not, may be this many times the largest.
TOTAL_PER_LARGEST = 8
# Larger integers make arithmetic slow, and can be chosen to collide in a dictionary.
INTEGER_BITS = 64
# Python hashes nested tuples with no check on its stack.
DEEPEST_CONTAINER = 100

_CONTAINERS = (list, tuple, dict, MappingView)
_current: ContextVar["Budget"] = ContextVar("budget")


class _Measured(NamedTuple):
    container: object  # Kept so that no other takes its id.
    size: int
    depth: int


class Budget:
    def __init__(self, inputs: object) -> None:
        # A template cannot change a container, so each is measured once.
        self._measured: dict[int, _Measured] = {}
        self._spent = 0
        input_size = self.size_of(inputs)
        self._largest = BASE_SIZE + SIZE_PER_INPUT * input_size
        self._seconds = BASE_SECONDS + SECONDS_PER_INPUT * input_size
        self._started = time.thread_time()
        self._next_look = time.monotonic() + self._seconds

    def tick(self) -> None:
        """Time is this thread's own, so a busy machine fails no template. That clock is slow to read."""
        if time.monotonic() > self._next_look:
            left = self._seconds - (time.thread_time() - self._started)
            if left <= 0:
                raise TemplateError(f"the chat template ran for more than {self._seconds:.1f} seconds")
            self._next_look = time.monotonic() + left

    def allow(self, size: int) -> None:
        """Call this before making a value of about this size."""
        self.tick()
        if size > self._largest or self._spent > self._largest * TOTAL_PER_LARGEST:
            raise TemplateError("the chat template needs too much memory")

    def charge(self, value: T) -> T:
        """Call this on each value that was made."""
        if isinstance(value, str):
            self._spent += OBJECT_SIZE + len(value)
        elif isinstance(value, int) and value.bit_length() > INTEGER_BITS:
            raise TemplateError(f"the chat template made an integer of more than {INTEGER_BITS} bits")
        self.allow(self.size_of(value))
        return value

    def size_of(self, value: Any) -> int:
        """A part counts each time that it appears, as it would to print or compare the whole."""
        if isinstance(value, str):
            return OBJECT_SIZE + len(value)
        if isinstance(value, range):
            return OBJECT_SIZE * (1 + len(value))
        if not isinstance(value, _CONTAINERS):
            return OBJECT_SIZE + (value.bit_length() // 8 if isinstance(value, int) else 0)
        if id(value) not in self._measured:
            self._measured[id(value)] = self._measure(value)
        return self._measured[id(value)].size

    def _measure(self, container: Any) -> _Measured:
        parts = [*container, *container.values()] if isinstance(container, dict) else list(container)
        size = OBJECT_SIZE + sum(map(self.size_of, parts))
        depth = 1 + max(
            (inner.depth for inner in map(self._measured.get, map(id, parts)) if inner), default=0
        )
        if depth > DEEPEST_CONTAINER:
            raise TemplateError("the chat template nests or recurses too deeply")
        self._spent += 4 * OBJECT_SIZE + 8 * len(parts)
        return _Measured(container, size, depth)


def budget() -> Budget:
    """The budget of the template that this thread is running."""
    return _current.get()


@contextmanager
def budgeted(inputs: object) -> Iterator[None]:
    previous = _current.set(Budget(inputs))
    try:
        yield
    finally:
        _current.reset(previous)
