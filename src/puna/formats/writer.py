"""Write a GGUF file as a stream, so that not even one tensor has to be in memory whole."""

import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from puna.formats.blocks import BlockFormat
from puna.formats.layout import Placement, aligned, read_alignment
from puna.formats.metadata import Metadata
from puna.formats.signature import MAGIC, VERSIONS
from puna.formats.values import ARRAY, SCALARS, STRING
from puna.paths import make_room, written_whole

_TYPE_IDS = {np.dtype("<" + letter): type_id for type_id, letter in SCALARS.items()}
# The widths that llama.cpp demands of nearly every key. A NumPy scalar keeps its own.
_WIDTHS: dict[type, type] = {bool: np.bool_, int: np.uint32, float: np.float32}


@dataclass(frozen=True)
class OutgoingTensor:
    """`pieces` add up to the tensor's bytes. They are drawn only when the file reaches them."""

    name: str
    format: BlockFormat
    shape: tuple[int, ...]
    pieces: Iterable[NDArray[Any]]


def write_gguf(path: Path, metadata: Mapping[str, Any], tensors: Sequence[OutgoingTensor]) -> None:
    """`path` changes only if the whole file gets written."""
    alignment = read_alignment(Metadata(metadata))
    placements, data_size = [], 0
    for tensor in tensors:
        placements.append(Placement(tensor.name, tensor.format, tensor.shape, data_size))
        data_size = aligned(data_size + placements[-1].size, alignment)
    header = _encode_header(metadata, placements)
    make_room(path, aligned(len(header), alignment) + data_size)
    with written_whole(path) as partial, partial.open("wb") as file:
        # The magic goes in last, so that what a killed process leaves is not a GGUF file by content either.
        file.write(bytes(len(MAGIC)) + header[len(MAGIC) :])
        _pad(file, alignment)
        for tensor, placement in zip(tensors, placements, strict=True):
            written = sum(file.write(np.ravel(piece).view(np.uint8).data) for piece in tensor.pieces)
            if written != placement.size:
                raise ValueError(f"tensor {tensor.name!r} gave {written} bytes, not {placement.size}")
            _pad(file, alignment)
        _sync(file)
        file.seek(0)
        file.write(MAGIC)
        _sync(file)


def _pad(file: BinaryIO, alignment: int) -> None:
    file.write(bytes(-file.tell() % alignment))


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _encode_header(metadata: Mapping[str, Any], placements: list[Placement]) -> bytes:
    parts = [MAGIC, struct.pack("<IQQ", VERSIONS[-1], len(placements), len(metadata))]
    for key, value in metadata.items():
        parts += [_encode_string(key), _encode_value(value)]
    for each in placements:
        rank = len(each.shape)
        numbers = struct.pack(f"<I{rank}QIQ", rank, *reversed(each.shape), each.format.type_id, each.offset)
        parts += [_encode_string(each.name), numbers]
    return b"".join(parts)


def _encode_value(value: Any) -> bytes:
    """A list holds strings. Numeric arrays are NumPy's, whose type says how wide to store them."""
    if isinstance(value, bytes):  # As another file had it.
        return value
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _encode_string(value)
    if isinstance(value, list):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(_encode_string, value))
    if isinstance(value, np.ndarray):
        return struct.pack("<IIQ", ARRAY, _TYPE_IDS[value.dtype], len(value)) + value.tobytes()
    scalar = np.array(value, _WIDTHS.get(type(value)))
    return struct.pack("<I", _TYPE_IDS[scalar.dtype]) + scalar.tobytes()


def _encode_string(text: str) -> bytes:
    data = text.encode("utf-8", "surrogateescape")
    return struct.pack("<Q", len(data)) + data
