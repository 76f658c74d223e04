"""The bytes of a saved context: Puna's own sequence states, in a versioned wrapper.

Version 1 is little-endian. After the header come parts, each with its size in 8 bytes before it: the
script's tokens and the sequences' ids, as int32; the last row of logits, as float32; and each sequence's
state. The CRC-32 in the header covers all of them.
"""

import struct
import zlib
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from puna.errors import StateError

MAGIC, VERSION = b"PUNA-CTX", 1
# Magic, version, the whole size, CRC-32; then, under that too, the seed, its draws and the logits' index.
HEADER, NUMBERS, SIZE = struct.Struct("<8sIQI"), struct.Struct("<IQi"), struct.Struct("<Q")


@dataclass(kw_only=True)
class Snapshot:
    sequences: dict[int, bytes]
    tokens: list[int] = field(default_factory=list)
    logits: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    index: int = 0
    seed: int = 0
    draws: int = 0

    def to_bytes(self) -> bytes:
        lists = [np.array(each, "<i4").tobytes() for each in (self.tokens, list(self.sequences))]
        parts = [*lists, self.logits.astype("<f4").tobytes(), *self.sequences.values()]
        sized = [piece for part in parts for piece in (SIZE.pack(len(part)), part)]
        body = b"".join([NUMBERS.pack(self.seed, self.draws, self.index), *sized])
        return HEADER.pack(MAGIC, VERSION, HEADER.size + len(body), zlib.crc32(body)) + body

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        body = memoryview(data)[HEADER.size :]
        if len(data) != snapshot_size(data) or zlib.crc32(body) != HEADER.unpack_from(data)[3]:
            raise StateError("the state is damaged or cut short")
        try:
            seed, draws, index = NUMBERS.unpack_from(body)
            tokens, ids, logits, *states = _parts(body[NUMBERS.size :])
            return cls(
                sequences=dict(zip(np.frombuffer(ids, "<i4").tolist(), states, strict=True)),
                tokens=np.frombuffer(tokens, "<i4").tolist(),
                logits=np.frombuffer(logits, "<f4").astype(np.float32),
                index=index, seed=seed, draws=draws,
            )  # fmt: skip
        except (ValueError, struct.error):
            raise StateError("the state is damaged: its parts do not add up") from None


def snapshot_size(start: bytes) -> int:
    if len(start) < HEADER.size or not start.startswith(MAGIC):
        raise StateError("this is not a state that Puna saved; it cannot read those of llama.cpp")
    _, version, size, _ = HEADER.unpack_from(start)
    if version != VERSION:
        raise StateError(
            f"the state has format version {version}, but this Puna reads only version {VERSION}"
        )
    return int(size)


def _parts(rest: memoryview) -> list[bytes]:
    parts = []
    while rest:
        end = SIZE.size + SIZE.unpack_from(rest)[0]
        parts.append(bytes(rest[SIZE.size : end]))
        rest = rest[end:]
    return parts
