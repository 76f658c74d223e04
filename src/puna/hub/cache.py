"""The models that Puna keeps. Each has one folder, and a record in it that is completed last."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from puna.errors import ModelNotFoundError, PunaError
from puna.paths import cache_folder, written_whole

logger = logging.getLogger(__name__)

# Raise it when the layout or the record changes in a way that an older Puna would misread.
FORMAT_VERSION = 1
RECORD = "model.json"


def models_folder() -> Path:
    return cache_folder() / "models" / f"v{FORMAT_VERSION}"


@dataclass(frozen=True)
class Record:
    name: str  # `owner/repo:TAG`, or `/a/folder:TAG`.
    aliases: list[str] = field(default_factory=list)  # Other names that have led here.
    files: dict[str, int] = field(default_factory=dict)  # Their sizes, first shard first. Empty until done.
    revision: str = ""  # The repository's commit, or the state of the folder.


@dataclass(frozen=True)
class Entry:
    folder: Path

    @classmethod
    def named(cls, name: str) -> "Entry":
        key = _key(name)
        readable = re.sub(r"[^a-z0-9_.]+", "-", key.lower())[-80:].strip("-.")
        digest = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:8]
        return cls(models_folder() / f"{readable}-{digest}")

    def read(self) -> Record:
        """With its record lost or damaged, an entry is unfinished and goes by its folder's name."""
        try:
            stored = json.loads((self.folder / RECORD).read_bytes())
            files = {str(name): int(size) for name, size in stored["files"].items()}
            return Record(str(stored["name"]), list(map(str, stored["aliases"])), files, stored["revision"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return Record(self.folder.name)

    def write(self, record: Record) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with written_whole(self.folder / RECORD) as partial:
            partial.write_text(json.dumps(asdict(record), indent=2))

    def answers_to(self, name: str) -> bool:
        record = self.read()
        return _key(name) in map(_key, [record.name, *record.aliases])

    def model(self) -> Path | None:
        """The file to load, if all of the model is here."""
        sizes = {self.folder / name: size for name, size in self.read().files.items()}
        whole = all(path.is_file() and path.stat().st_size == size for path, size in sizes.items())
        return next(iter(sizes), None) if whole else None

    def disk_size(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        """Held while an entry is changed. The system frees it when its holder dies."""
        from filelock import FileLock, Timeout  # Slow to import, and finding a cached model takes no lock.

        lock = FileLock(models_folder() / ".locks" / self.folder.name)
        Path(lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if not wait:
                raise PunaError(f"another process is fetching {self.read().name} right now") from None
            logger.warning("waiting for another process that is fetching %s", self.read().name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)


def list_entries() -> list[Entry]:
    folders = [path for path in models_folder().glob("[!.]*") if path.is_dir()]
    return sorted(map(Entry, folders), key=lambda entry: entry.read().name)


def find_model(name: str) -> Path | None:
    return next((path for each in list_entries() if each.answers_to(name) and (path := each.model())), None)


def remove_model(name: str) -> tuple[str, int]:
    """Gives the model's full name and the bytes that it took. A tag is needed only to tell two apart."""
    names = {name, str(Path(name).resolve())}
    found = [entry for entry in list_entries() if _key(entry.read().name) in map(_key, names)] or [
        entry
        for entry in list_entries()
        if entry.answers_to(name) or _key(entry.read().name.rpartition(":")[0]) in map(_key, names)
    ]
    if not found:
        raise ModelNotFoundError(f"{name} is not in the cache; `puna models` lists what is")
    if len(found) > 1:
        raise ModelNotFoundError(f"{name} could mean {' or '.join(entry.read().name for entry in found)}")
    with found[0].locked(wait=False):
        removed = found[0].read().name, found[0].disk_size()
        found[0].clear()
    return removed


def _key(name: str) -> str:
    """The Hub ignores case. A file system may not."""
    return name if Path(name).is_absolute() else name.casefold()
