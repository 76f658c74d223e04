"""The output file, and the folder that stands for it until it is whole."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from puna.errors import InputError
from puna.tools.batch.journal import Answer
from puna.tools.batch.lines import BadLine, Request

Row = dict[str, Any]


def row_id(line: Request | BadLine) -> str:
    return f"batch_req_{line.id}"


def refused_row(line: BadLine) -> Row:
    error = {"code": line.code, "message": line.message, "line": line.number}
    return {"id": row_id(line), "custom_id": line.custom_id, "response": None, "error": error}


def answered_row(request: Request, answer: Answer) -> Row:
    response = {"status_code": answer.status, "request_id": f"req_{request.id}", "body": answer.body}
    error = None
    if answer.status != 200:
        told = answer.body["error"]
        error = {"code": told.get("code") or told["type"], "message": told["message"], "line": request.number}
    return {"id": row_id(request), "custom_id": request.custom_id, "response": response, "error": error}


class Output:
    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
        self.path = Path(os.path.realpath(path))  # Two names for one file must find one lock.
        if not self.path.parent.is_dir():
            raise InputError(f"{path} cannot be written, since its folder does not exist")
        self.folder = self.path.with_name(f"{self.path.name}.unfinished")
        self.journal, self._rows, self._lock = (self.folder / name for name in ("journal", "rows", "lock"))

    def has_content(self) -> bool:
        """An empty file, as `mktemp` leaves one, may be replaced."""
        return self.path.exists() and self.path.stat().st_size > 0

    def rows(self) -> Iterator[Row]:
        with self.path.open("rb") as file:
            yield from map(json.loads, file)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The system frees the claim when its holder dies."""
        self.folder.mkdir(exist_ok=True)
        lock = FileLock(self._lock)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another process is writing {self.path} right now") from None
        try:
            yield
        finally:
            lock.release()

    def write(self, rows: Iterable[Row]) -> None:
        try:
            with self._rows.open("w", encoding="ascii", newline="\n") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
                file.flush()
                os.fsync(file.fileno())
            if self.has_content():
                raise InputError(f"something else has written {self.path}; move it away, and run this again")
            self._rows.replace(self.path)
        finally:
            self._rows.unlink(missing_ok=True)

    def remove_folder(self) -> None:
        """Only once the file is whole. Whoever then gets the lock, or a new one, has nothing to write."""
        with suppress(OSError):
            for path in (self.journal, *self.folder.glob(".journal.*.partial"), self._lock):
                path.unlink(missing_ok=True)
            self.folder.rmdir()
