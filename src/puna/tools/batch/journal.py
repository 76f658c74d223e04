"""The answers of an unfinished job: a header, then a line of JSON for each, in the order of their arrival."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

from puna.errors import InputError
from puna.paths import written_whole
from puna.tools.batch.settings import Settings

FORMAT, VERSION = "puna batch journal", 1


@dataclass(frozen=True)
class Answer:
    id: str
    status: int
    body: dict[str, Any]

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Self:
        return cls(**json.loads(line))


class Journal:
    """Only where each answer lies is kept in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[str, int] = {}
        self._end = file.tell()
        for line in file:
            if not line.endswith(b"\n"):  # A kill or a full disk tore it.
                break
            with suppress(ValueError, TypeError):  # After a power cut. Its request just runs again.
                self._offsets[Answer.decode(line).id] = self._end
            self._end += len(line)
        file.truncate(self._end)

    def __contains__(self, id: str) -> bool:
        return id in self._offsets

    def __getitem__(self, id: str) -> Answer:
        self._file.seek(self._offsets[id])
        return Answer.decode(self._file.readline())

    def add(self, answer: Answer) -> None:
        self._offsets[answer.id] = self._file.seek(self._end)
        self._end += self._file.write(answer.encode())
        self._file.flush()


@contextmanager
def open_journal(path: Path, settings: Settings) -> Iterator[Journal]:
    if not (path.exists() and _can_resume(path, settings)):
        with written_whole(path) as partial, partial.open("w", encoding="ascii") as header:
            print(json.dumps({"format": FORMAT, "version": VERSION, "settings": settings}), file=header)
            header.flush()
            os.fsync(header.fileno())
    with path.open("r+b") as file:
        file.readline()
        yield Journal(file)


def _can_resume(path: Path, settings: Settings) -> bool:
    """False if it holds no answer, so that a job which never began binds nobody to its settings."""
    with path.open("rb") as file:
        earlier, has_answers = _read_header(file.readline(), path), file.readline().endswith(b"\n")
    differing = sorted({name for name, _ in earlier.items() ^ settings.items()})
    if has_answers and differing:
        raise InputError(
            f"the unfinished job was begun with another {' and '.join(differing)}; "
            f"run it as before, or remove {path.parent} to start over"
        )
    return has_answers


def _read_header(line: bytes, path: Path) -> Settings:
    with suppress(json.JSONDecodeError, UnicodeDecodeError, TypeError, KeyError):
        if (header := json.loads(line))["format"] == FORMAT:
            if header["version"] != VERSION:
                raise InputError(f"{path} has format version {header['version']}; upgrade Puna to go on")
            return dict(header["settings"])
    raise InputError(f"{path} is not a batch job's journal; remove it, or choose another output")
