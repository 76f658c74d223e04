"""What it takes to write a new file from one that was read."""

import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from puna.errors import InputError
from puna.formats.reader import GGUFFile
from puna.formats.shards import ShardName
from puna.formats.signature import is_gguf
from puna.formats.values import Cursor
from puna.paths import check_output


def stored_metadata(file: GGUFFile) -> dict[str, Any]:
    """Each value's bytes, for `write_gguf`, since llama.cpp insists on their widths."""
    values: dict[str, Any] = {}
    with file.path.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
        cursor = Cursor(mapping, position=16)
        for _ in range(cursor.scalar("Q")):
            key, start = cursor.string(), cursor.position
            value = cursor.value(cursor.scalar("I"))
            values[key] = value if key == "general.alignment" else mapping[start : cursor.position]
    return {key: value for key, value in values.items() if not key.startswith("split.")}


def files_of(file: GGUFFile) -> list[Path]:
    """All shards of a split model, or else its one file."""
    shard = ShardName.parse(file.path.name)
    is_split = shard and file.metadata.integer("split.count", 1) > 1
    return [file.path.with_name(name) for name in shard.siblings()] if shard and is_split else [file.path]


def check_gguf_output(output: Path, inputs: Iterable[Path] = ()) -> None:
    """It may replace an empty file or a GGUF file, but no input or shard of one, under any name or link."""
    paths = []
    for given in inputs:
        shard = ShardName.parse(given.name)
        paths += [given, *map(given.with_name, shard.siblings() if shard else ())]
    check_output(output, paths)
    if output.exists() and output.stat().st_size and not is_gguf(output):
        raise InputError(f"{output} exists and is not a GGUF file, so Puna will not replace it")
