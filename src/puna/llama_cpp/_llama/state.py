"""A saved context, in memory, in a pickle and in a file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from puna.errors import StateError
from puna.llama_cpp._calls.constants import LLAMA_DEFAULT_SEED
from puna.llama_cpp._llama.refusals import RefusedError
from puna.paths import written_whole

VERSION = 1


@dataclass(eq=False)
class LlamaState:
    """`llama_state` is a saved `puna.Sequence`. `scores` has rows for the last tokens, if any were known."""

    __module__ = "puna.llama_cpp.llama"  # Pickles hold this name, so it is the public one.

    input_ids: NDArray[np.intc]
    scores: NDArray[np.single]
    n_tokens: int
    llama_state: bytes = field(repr=False)
    llama_state_size: int
    seed: int = LLAMA_DEFAULT_SEED  # Version 0.2.28 had none.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "version": VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(versioned(state, VERSION, "the LlamaState"))


def versioned(stored: Mapping[str, Any], known: int, name: str) -> dict[str, Any]:
    """All but the version. What llama-cpp-python pickled has none."""
    fields = dict(stored)
    if (version := fields.pop("version", known)) != known:
        raise RefusedError(f"{name} has format version {version}, but this Puna reads only version {known}")
    return fields


def write_state(path: Path, key: list[int], state: LlamaState) -> None:
    """As NumPy's archive, since opening a pickle would run whatever it holds."""
    arrays = state.__getstate__()
    arrays.update(key=key, llama_state=np.frombuffer(state.llama_state, np.uint8))
    with written_whole(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def read_key(path: Path) -> list[int]:
    """Empty, which matches nothing, if the file is gone, damaged or from a later release."""
    with suppress(StateError), _archive(path) as arrays:
        return list(arrays["key"].tolist()) if arrays["version"] == VERSION else []
    return []


def read_state(path: Path) -> LlamaState:
    with _archive(path) as arrays:
        data, count, seed = arrays["llama_state"].tobytes(), int(arrays["n_tokens"]), int(arrays["seed"])
        return LlamaState(arrays["input_ids"], arrays["scores"], count, data, len(data), seed)


@contextmanager
def _archive(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            yield arrays
    except (OSError, EOFError, KeyError, ValueError, NotImplementedError, BadZipFile) as error:
        raise StateError(f"{path} cannot be read: {error}") from None
