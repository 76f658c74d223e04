"""The encoding of the values in a GGUF header."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import Any

import numpy as np

from puna.errors import ModelFileError

# Each type id's letter for `struct`, which NumPy reads too.
SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9
MOST_NESTING = 8

_LENGTH = struct.Struct("<Q")


class Cursor:
    """Reads values one after another. It trusts no length, and its results hold no view of the buffer."""

    def __init__(self, buffer: mmap | bytes, position: int = 0) -> None:
        self.buffer = buffer
        self.position = position

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.buffer):
            raise _truncated()
        return self.buffer[start : self.position]

    def scalar(self, letter: str) -> Any:
        return struct.unpack("<" + letter, self.take(struct.calcsize("<" + letter)))[0]

    def count(self, what: str, least_size: int) -> int:
        """A count of things that each take at least `least_size` bytes."""
        count: int = self.scalar("Q")
        if count * least_size > len(self.buffer) - self.position:
            raise ModelFileError(f"truncated or damaged: it counts {count} {what}, more than it has room for")
        return count

    def string(self) -> str:
        return self.take(self.count("bytes in a string", 1)).decode("utf-8", "surrogateescape")

    def value(self, type_id: int, depth: int = 0) -> Any:
        if type_id == STRING:
            return self.string()
        if type_id == ARRAY:
            return self._array(depth + 1)
        return self.scalar(_letter(type_id))

    def _array(self, depth: int) -> Any:
        if depth > MOST_NESTING:
            raise ModelFileError(f"its metadata nests arrays more than {MOST_NESTING} deep")
        type_id = self.scalar("I")
        if type_id == STRING:
            return list(self._strings(self.count("strings in an array", 8)))
        if type_id == ARRAY:
            return [self.value(ARRAY, depth) for _ in range(self.count("arrays in an array", 12))]
        dtype = np.dtype("<" + _letter(type_id))
        data = self.take(self.count("numbers in an array", dtype.itemsize) * dtype.itemsize)
        return np.frombuffer(data, dtype)

    def _strings(self, count: int) -> Iterator[str]:
        # A vocabulary goes through here, and this loop is most of the time that reading a file takes.
        buffer, end, size, read_length = self.buffer, self.position, len(self.buffer), _LENGTH.unpack_from
        for _ in range(count):
            start = end + 8
            if start > size or (end := start + read_length(buffer, end)[0]) > size:
                raise _truncated()
            yield buffer[start:end].decode("utf-8", "surrogateescape")
        self.position = end


def _letter(type_id: int) -> str:
    if type_id not in SCALARS:
        raise ModelFileError(f"its metadata has a value of the unknown type {type_id}")
    return SCALARS[type_id]


def _truncated() -> ModelFileError:
    return ModelFileError("truncated: it ends inside its header")
