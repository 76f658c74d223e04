"""The memory that scripts pass: arrays, pointers and references. Its size is checked wherever it is known."""

import ctypes
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError

_REFERENCE = type(ctypes.byref(ctypes.c_int()))
_POINTERS = (ctypes._Pointer, ctypes.c_void_p, ctypes.c_char_p, _REFERENCE)
_BLOCKS = (ctypes.Array, ctypes.Structure, ctypes._SimpleCData, bytes)


def view(memory: Any, kind: Any, count: int, name: str) -> NDArray[Any]:
    """So many items of a C type. The array is the script's own memory, so it is for this call alone."""
    address, room = _extent(memory, name)
    item = getattr(getattr(memory, "_obj", memory), "_type_", None)
    if isinstance(item, type) and item is not kind and ctypes.sizeof(item) + ctypes.sizeof(kind) > 2:
        raise TypeError(f"{name} must hold {kind.__name__}, not {item.__name__}")
    if not 0 <= count <= (fitting := room // ctypes.sizeof(kind)):
        raise InputError(f"{name} cannot hold {count} items" + (f", only {fitting}" if count > 0 else ""))
    block = (ctypes.c_char * (count * ctypes.sizeof(kind))).from_address(address)
    items: NDArray[Any] = np.frombuffer(memoryview(block), kind)
    return items


def target(memory: Any, kind: Any, name: str) -> Any:
    """The one object of a C type that is given, directly or by its address."""
    memory = getattr(memory, "_obj", memory)
    found = memory[0] if isinstance(memory, ctypes._Pointer | ctypes.Array) and memory else memory
    if not isinstance(found, kind):
        raise TypeError(f"{name} must point to a {kind.__name__}")
    return found


def capacity(pointer: Any) -> int:
    """The most items that can lie behind a typed pointer."""
    return _extent(pointer, "the pointer")[1] // ctypes.sizeof(pointer._type_)


def write(memory: Any, data: bytes, name: str) -> None:
    view(memory, ctypes.c_uint8, len(data), name)[:] = np.frombuffer(data, np.uint8)


def _extent(memory: Any, name: str) -> tuple[int, int]:
    """An address and the bytes from there on. A bare address must be taken on trust."""
    if memory is None:
        return 0, 0
    if not isinstance(memory, _POINTERS):
        if not isinstance(memory, _BLOCKS):
            raise TypeError(f"{name} must be a ctypes array or pointer, not {type(memory).__name__}")
        return _block(memory)
    address = ctypes.memmove(memory, memory, 0)  # It returns the address. `cast` would leave a cycle behind.
    if not address:
        return 0, 0
    blocks = map(_block, _kept_alive(memory))
    rooms = [start + size - address for start, size in blocks if 0 <= address - start < max(size, 1)]
    return address, max(rooms, default=sys.maxsize)


def _block(owner: Any) -> tuple[int, int]:
    if isinstance(owner, bytes):
        owner = np.frombuffer(owner, np.uint8)
    if isinstance(owner, np.ndarray):
        return owner.ctypes.data, owner.nbytes
    return ctypes.addressof(owner), ctypes.sizeof(owner)


def _kept_alive(pointer: Any) -> Iterator[Any]:
    """What ctypes and NumPy keep alive for a pointer's sake. Among that is the block that it points into."""
    pending, seen = [pointer], set()
    while pending:
        if (each := pending.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, dict | tuple):
            pending += each.values() if isinstance(each, dict) else each
            continue
        pending += [getattr(each, link, None) for link in ("_obj", "_arr", "_b_base_", "_objects")]
        if isinstance(each, (*_BLOCKS, np.ndarray)):
            yield each
