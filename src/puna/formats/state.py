"""A saved sequence. docs/sequences.md gives the layout."""

import hashlib
import json
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError, StateError
from puna.formats.reader import GGUFFile

MAGIC = b"PUNA-SEQ"
PLAIN_VERSION, TAILED_VERSION = 1, 2  # The second adds what windows and recurrent layers hold.
HEADER = struct.Struct("<8sI32s8s8sIQ")  # Magic, version, model, the cache's two types, tokens, record size.
CHECKSUM_BYTES, SAMPLE_BYTES = 32, 1024


def fingerprint(file: GGUFFile) -> bytes:
    """Tells models apart without reading them whole. Saved states hold it, so it must never change."""
    architecture = file.metadata.text("general.architecture")
    settings = {key: value for key, value in file.metadata.items() if key.startswith(f"{architecture}.")}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=np.ndarray.tolist).encode())
    for name, tensor in sorted(file.tensors.items()):
        digest.update(json.dumps([name, tensor.format.type_id, tensor.shape]).encode())
        for start in (0, tensor.data.size // 2, max(tensor.data.size - SAMPLE_BYTES, 0)):
            digest.update(tensor.data[start : start + SAMPLE_BYTES].data)
    return digest.digest()


@dataclass(frozen=True)
class Origin:
    """What a state must share with the model that loads it."""

    model: bytes
    cache_types: tuple[str, str]
    record_bytes: int
    tail_bytes: Callable[[int], int] | None = None  # For so many tokens, if the model has a tail.

    @property
    def version(self) -> int:
        return TAILED_VERSION if self.tail_bytes else PLAIN_VERSION


@dataclass(frozen=True)
class State:
    tokens: list[int]
    positions: list[int]
    records: NDArray[np.uint8]
    tail: NDArray[np.uint8] | None = None

    def parts(self, origin: Origin) -> list[bytes | memoryview]:
        """Its bytes, in pieces so that the records need not be copied."""
        types = [name.encode() for name in origin.cache_types]
        parts: list[bytes | memoryview] = [
            HEADER.pack(MAGIC, origin.version, origin.model, *types, len(self.tokens), origin.record_bytes),
            np.array([self.tokens, self.positions], "<i4").tobytes(),
            self.records.reshape(-1).data,
            b"" if self.tail is None else self.tail.reshape(-1).data,
        ]
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        return [*parts, digest.digest()]


def state_size(header: bytes, origin: Origin, name: str) -> tuple[int, int]:
    """The tokens and the bytes of the state that starts so, if it is one for this model."""
    if not header.startswith(MAGIC):
        raise StateError(f"{name} is not a sequence that Puna saved")
    if len(header) < HEADER.size:
        raise StateError(f"{name} is cut short")
    _, version, model, keys, values, count, record_bytes = HEADER.unpack_from(header)
    types = tuple(each.rstrip(b"\0").decode(errors="replace") for each in (keys, values))
    if version not in (PLAIN_VERSION, TAILED_VERSION):
        raise StateError(f"{name} has format version {version}, but this Puna reads only versions 1 and 2")
    if model != origin.model:
        raise StateError(
            f"{name} was saved with another model, quantization or override, or other adapters or steering"
        )
    if version != origin.version:
        raise StateError(f"{name} was saved with the other setting of swa_full")
    if (types, record_bytes) != (origin.cache_types, origin.record_bytes):
        raise StateError(f"{name} has the cache types {types}, but the model uses {origin.cache_types}")
    tail_bytes = origin.tail_bytes(count) if origin.tail_bytes else 0
    return count, HEADER.size + count * (8 + record_bytes) + tail_bytes + CHECKSUM_BYTES


def parse_state(data: bytes, origin: Origin, name: str) -> State:
    count, size = state_size(data[: HEADER.size], origin, name)
    if len(data) != size:
        raise StateError(f"{name} has {len(data)} bytes, but its {count} tokens take {size}")
    if hashlib.sha256(memoryview(data)[:-CHECKSUM_BYTES]).digest() != data[-CHECKSUM_BYTES:]:
        raise StateError(f"{name} is damaged: its checksum does not match")
    tokens, positions = np.frombuffer(data, "<i4", 2 * count, HEADER.size).reshape(2, count).tolist()
    records = np.frombuffer(data, np.uint8, count * origin.record_bytes, HEADER.size + 8 * count)
    tail = np.frombuffer(data, np.uint8)[HEADER.size + 8 * count + records.size : -CHECKSUM_BYTES]
    return State(tokens, positions, records.reshape(count, origin.record_bytes), tail if tail.size else None)


def place_for_state(path: str | os.PathLike[str]) -> Path:
    """The file that saving replaces: never a link, a pipe or a device."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a sequence is saved to a path, not {path!r}")
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"a state cannot be saved as {os.fspath(path)!r}, which is not an ordinary file")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InputError(f"a state cannot be saved as {os.fspath(path)!r}: its folder is absent or read-only")
    return target
