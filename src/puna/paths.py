"""Where Puna keeps its files, and how it writes them."""

import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from puna.errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("PUNA_CACHE") or platformdirs.user_cache_dir("puna", appauthor=False))


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` only if the block finishes."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # A failed write names no file.
            error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def make_room(path: Path, size: int) -> None:
    """Clear away what killed writers of this file have left, and see that `size` bytes will fit."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        leftover.unlink(missing_ok=True)
    if size > (free := shutil.disk_usage(path.parent).free):
        reason = f"it needs {size / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB free"
        raise OSError(errno.ENOSPC, reason, str(path))


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work, a place that cannot be written, or that is an input under any name."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: its folder cannot be written to")
    for each in inputs:
        if path.exists() and each.exists() and path.samefile(each):
            raise InputError(f"{path}: writing it would overwrite the input {each}; choose another name")
