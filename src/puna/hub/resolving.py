"""The two ways from a name to a file. Whatever is slow to import waits until the cache has missed."""

import os
from pathlib import Path

from puna.errors import InputError
from puna.formats.file_types import FileType
from puna.hub.cache import find_model
from puna.hub.folders import resolve_folder
from puna.hub.source import LocalSource, parse_source
from puna.progress import Reporter, silent


def resolve(source: str | os.PathLike[str], report: Reporter = silent) -> Path:
    """The GGUF file for a path, a folder, `owner/repo` or `owner/repo:TAG`, fetched if need be."""
    parsed = parse_source(source)
    if isinstance(parsed, LocalSource):
        return resolve_folder(parsed.path, parsed.tag, report) if parsed.path.is_dir() else parsed.path
    if cached := find_model(str(parsed)):
        return cached
    from puna.hub.fetching import fetch_model

    return fetch_model(parsed, report)


def convert_to(
    source: str | os.PathLike[str], output: Path, file_type: FileType, report: Reporter = silent
) -> None:
    """Convert the checkpoint in a folder or in `owner/repo` to a file of the caller's own."""
    parsed = parse_source(source)
    if parsed.tag:
        raise InputError(f"a conversion's source takes no tag; leave out :{parsed.tag}")
    if not isinstance(parsed, LocalSource):
        from puna.hub.fetching import convert_repository

        convert_repository(parsed.repository, output, file_type, report)
    elif parsed.path.is_dir():
        from puna.convert import convert

        convert(parsed.path, output, file_type, report)
    else:
        raise InputError(f"{parsed.path} is a file; give the folder that holds config.json and the weights")
