"""Read a GGUF model. Its tensors are views of the mapped file, so nothing is copied."""

import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from puna.errors import ModelFileError, ModelNotFoundError, UnsupportedError
from puna.formats.layout import aligned, check_placements, read_alignment, read_placement
from puna.formats.metadata import Metadata
from puna.formats.shards import ShardName
from puna.formats.signature import HEAD_SIZE, is_gguf, read_version
from puna.formats.tensor import StoredTensor
from puna.formats.values import Cursor

__all__ = ["GGUFFile", "is_gguf", "read_gguf"]


@dataclass(frozen=True, eq=False)
class GGUFFile:
    """For a split model, `path` and `metadata` are the first shard's, and `tensors` are all of them."""

    path: Path
    version: int
    metadata: Metadata
    tensors: dict[str, StoredTensor]


def read_gguf(path: Path, overrides: Mapping[str, Any] = {}, *, mapped: bool = True) -> GGUFFile:
    """`path` may be any shard of a split model. `overrides` replace or add metadata keys.

    Unless `mapped`, the whole file is read into memory, and is not needed afterwards.
    """
    file = _read_one(Path(path), mapped)
    if file.metadata.integer("split.count", 1) > 1:
        file = _join_shards(file, mapped)
    return replace(file, metadata=file.metadata.overridden(overrides)) if overrides else file


def _read_one(path: Path, mapped: bool) -> GGUFFile:
    if not path.is_file():
        raise ModelNotFoundError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    try:
        with path.open("rb") as file:
            version = read_version(file.read(HEAD_SIZE))
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else _copy(file)
        try:
            return GGUFFile(path, version, *_read_contents(mapping, mapped))
        except BaseException:
            mapping.close()  # Or it would last for as long as someone keeps the traceback.
            raise
    except (ModelFileError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None


def _copy(file: BufferedReader) -> mmap.mmap:
    memory = mmap.mmap(-1, file.seek(0, os.SEEK_END), access=mmap.ACCESS_COPY)
    file.seek(0)
    file.readinto(memory)
    return memory


def _read_contents(mapping: mmap.mmap, mapped: bool) -> tuple[Metadata, dict[str, StoredTensor]]:
    cursor = Cursor(mapping, position=8)
    tensor_count = cursor.count("tensors", least_size=24)
    metadata = _read_metadata(cursor)
    placements = [read_placement(cursor) for _ in range(tensor_count)]
    alignment = read_alignment(metadata)
    data_start = aligned(cursor.position, alignment)
    check_placements(placements, alignment, len(mapping) - data_start)
    tensors = {}
    for each in placements:
        start = data_start + each.offset
        data = np.frombuffer(mapping, np.uint8, each.size, start)
        tensors[each.name] = StoredTensor(each.name, each.format, each.shape, data, (mapping, start), mapped)
    return metadata, tensors


def _read_metadata(cursor: Cursor) -> Metadata:
    values: dict[str, Any] = {}
    for _ in range(cursor.count("metadata keys", least_size=13)):
        key = cursor.string()
        if key in values:
            raise ModelFileError(f"the metadata key {key!r:.100} appears twice")
        values[key] = cursor.value(cursor.scalar("I"))
    return Metadata(values)


def _join_shards(given: GGUFFile, mapped: bool) -> GGUFFile:
    number, count, tensor_count = _split_keys(given)
    name = ShardName.parse(given.path.name)
    if name is None or (name.number, name.count) != (number, count) or not 1 <= number <= count:
        raise ModelFileError(
            f"{given.path}: it is shard {number} of {count}, "
            f"so its name must end in -{number:05}-of-{count:05}.gguf for the others to be found"
        )
    shards: list[GGUFFile] = []
    tensors: dict[str, StoredTensor] = {}
    for expected, sibling in enumerate(name.siblings(), start=1):
        path = given.path.with_name(sibling)
        if not path.exists():
            raise ModelFileError(f"{path}: shard {expected} of {count} is missing")
        shard = given if expected == number else _read_one(path, mapped)
        if _split_keys(shard) != (expected, count, tensor_count):
            raise ModelFileError(f"{path}: it is not shard {expected} of the same model as {given.path.name}")
        if repeated := tensors.keys() & shard.tensors.keys():
            raise ModelFileError(f"{path}: an earlier shard holds tensor {min(repeated)!r:.100} too")
        shards.append(shard)
        tensors |= shard.tensors
    if tensor_count not in (None, len(tensors)):
        raise ModelFileError(f"{given.path}: its shards hold {len(tensors)} tensors, not {tensor_count}")
    return replace(shards[0], tensors=tensors)


def _split_keys(file: GGUFFile) -> tuple[int, int, int | None]:
    """The shard's number from 1, the count of shards, and the count of tensors in all of them."""
    integer = file.metadata.integer
    return integer("split.no", 0) + 1, integer("split.count", 1), integer("split.tensors.count", None)
