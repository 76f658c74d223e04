"""States kept by their tokens. A lookup gives the one that shares the longest start with its key."""

import hashlib
import logging
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from puna.errors import StateError
from puna.llama_cpp._llama.state import LlamaState, read_key, read_state, write_state
from puna.memory.history import common_length

__all__ = ["BaseLlamaCache", "LlamaCache", "LlamaDiskCache", "LlamaRAMCache"]

logger = logging.getLogger(__name__)

_CAPACITY = 2 << 30
_Place = TypeVar("_Place")


class BaseLlamaCache(ABC):
    def __init__(self, capacity_bytes: int = _CAPACITY) -> None:
        self.capacity_bytes = capacity_bytes

    @property
    @abstractmethod
    def cache_size(self) -> int:
        """In bytes."""

    @abstractmethod
    def __getitem__(self, key: Sequence[int]) -> LlamaState:
        """Raises KeyError if no key starts as this one does."""

    @abstractmethod
    def __contains__(self, key: Sequence[int]) -> bool: ...

    @abstractmethod
    def __setitem__(self, key: Sequence[int], value: LlamaState) -> None:
        """Beyond the capacity, the states that were used least recently go."""


class LlamaRAMCache(BaseLlamaCache):
    _lock = threading.RLock()  # The class's, so that an instance can be pickled.

    def __init__(self, capacity_bytes: int = _CAPACITY) -> None:
        super().__init__(capacity_bytes)
        self.cache_state: OrderedDict[tuple[int, ...], LlamaState] = OrderedDict()

    @property
    def cache_size(self) -> int:
        with self._lock:
            return sum(state.llama_state_size for state in self.cache_state.values())

    def __getitem__(self, key: Sequence[int]) -> LlamaState:
        with self._lock:
            found = _nearest(key, ((each, each) for each in self.cache_state))
            self.cache_state.move_to_end(found)
            return self.cache_state[found]

    def __contains__(self, key: Sequence[int]) -> bool:
        with self._lock:
            return _any_near(key, self.cache_state)

    def __setitem__(self, key: Sequence[int], value: LlamaState) -> None:
        with self._lock:
            self.cache_state[tuple(key)] = value
            self.cache_state.move_to_end(tuple(key))
            while self.cache_state and self.cache_size > self.capacity_bytes:
                self.cache_state.popitem(last=False)


LlamaCache = LlamaRAMCache


class LlamaDiskCache(BaseLlamaCache):
    """A file for each state. Processes may share the folder, so any file may vanish at any time."""

    def __init__(self, cache_dir: str = ".cache/llama_cache", capacity_bytes: int = _CAPACITY) -> None:
        super().__init__(capacity_bytes)
        self._folder = Path(cache_dir).expanduser().absolute()
        self._folder.mkdir(parents=True, exist_ok=True)

    @property
    def cache_size(self) -> int:
        return sum(status.st_size for status in self._files().values())

    def __getitem__(self, key: Sequence[int]) -> LlamaState:
        path = _nearest(key, ((path, read_key(path)) for path in self._files()))
        try:
            _touch(path)
            return read_state(path)
        except (StateError, FileNotFoundError) as error:
            logger.warning("Dropping a cached state: %s", error)
            path.unlink(missing_ok=True)
            raise KeyError(str(error)) from None

    def __contains__(self, key: Sequence[int]) -> bool:
        return _any_near(key, map(read_key, self._files()))

    def __setitem__(self, key: Sequence[int], value: LlamaState) -> None:
        tokens = list(map(int, key))
        newest = self._folder / f"{hashlib.sha256(repr(tokens).encode()).hexdigest()}.puna-state"
        write_state(newest, tokens, value)
        with suppress(FileNotFoundError):
            _touch(newest)
        files, size = self._files(), 0
        for path in sorted(files, key=lambda path: files[path].st_mtime_ns, reverse=True):
            if (size := size + files[path].st_size) > self.capacity_bytes:
                path.unlink(missing_ok=True)

    def _files(self) -> dict[Path, os.stat_result]:
        files = {}
        for path in self._folder.glob("*.puna-state"):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
        return files


def _touch(path: Path) -> None:
    """The system's own stamps are too coarse to order uses that come in a row."""
    os.utime(path, ns=(time.time_ns(),) * 2)


def _nearest(key: Sequence[int], entries: Iterable[tuple[_Place, Sequence[int]]]) -> _Place:
    shared = {place: common_length(list(key), list(tokens)) for place, tokens in entries}
    if not any(shared.values()):
        raise KeyError("no cached state starts with these tokens")
    return max(shared, key=shared.__getitem__)


def _any_near(key: Sequence[int], keys: Iterable[Sequence[int]]) -> bool:
    return any(common_length(list(key[:1]), list(each[:1])) for each in keys)
