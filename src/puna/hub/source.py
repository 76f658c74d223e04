"""What a model's name refers to: something on this machine, or a repository."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from puna.errors import ModelNotFoundError

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?", re.ASCII)


@dataclass(frozen=True)
class LocalSource:
    path: Path
    tag: str | None = None


@dataclass(frozen=True)
class RemoteSource:
    repository: str
    tag: str | None = None

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}" if self.tag else self.repository


def parse_source(source: str | os.PathLike[str]) -> LocalSource | RemoteSource:
    """A path that exists always wins, and only a string can name a repository."""
    text = os.fspath(source)
    if not text:
        raise ModelNotFoundError("the model's name is empty")
    # os.path, unlike pathlib, takes an impossible name for an absent one.
    path = os.path.expanduser(text)  # noqa: PTH111
    if os.path.exists(path):  # noqa: PTH110
        return LocalSource(Path(path))
    folder, _, tag = path.rpartition(":")
    if tag and os.path.isdir(folder):  # noqa: PTH112
        return LocalSource(Path(folder), tag)
    match = _REPOSITORY.fullmatch(text)
    if match and isinstance(source, str) and not match[1].lower().endswith(".gguf"):
        return RemoteSource(match[1], match[2])
    hint = (
        ""
        if "/" in text or os.sep in text or text.endswith(".gguf")
        else "; a repository is named owner/repo"
    )
    raise ModelNotFoundError(f"{text}: no such file or folder{hint}")
