"""An unfinished run on disk. docs/finetuning.md gives the layout."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError
from puna.options.training import TrainingOptions
from puna.paths import written_whole
from puna.workshop.finetuning.examples import Dataset
from puna.workshop.finetuning.history import History

FORMAT, VERSION = "puna training checkpoint", 1
_ONLY_SPEED = ("threads", "save_seconds")

Settings = dict[str, str]
State = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    dataset: Dataset  # Kept, since a template that writes the date would give other tokens tomorrow.
    history: History


def settings_of(model_files: Sequence[Path], text: str, options: TrainingOptions) -> Settings:
    """All that the result depends on."""
    model = hashlib.sha256()
    for path in model_files:
        with path.open("rb") as file:
            model.update(hashlib.file_digest(file, "sha256").digest())
    values = {name: value for name, value in vars(options).items() if name not in _ONLY_SPEED}
    values |= {"rank": options.adapter_rank, "alpha": options.adapter_alpha}
    values |= {"learning_rate": options.highest_rate}
    hashes = {"model": model.hexdigest(), "data": hashlib.sha256(text.encode()).hexdigest()}
    return hashes | {name: json.dumps(value) for name, value in values.items()}


def write_checkpoint(path: Path, checkpoint: Checkpoint, state: State) -> None:
    header = {"format": FORMAT, "version": VERSION, "settings": checkpoint.settings}
    header |= vars(checkpoint.history)
    arrays: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        **{f"data/{name}": array for name, array in checkpoint.dataset.to_arrays().items()},
        **{f"state/{name}": array for name, array in state.items()},
    }
    with written_whole(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
        file.flush()
        os.fsync(file.fileno())


def read_checkpoint(path: Path, settings: Settings) -> Checkpoint:
    """Only for a run with these settings."""
    with _opened(path) as archive:
        header = json.loads(archive["header"].tobytes())
        _check_header(header, path, settings)
        data = {name.removeprefix("data/"): archive[name] for name in archive if name.startswith("data/")}
        held_out = {int(step): loss for step, loss in header["held_out"].items()}
        return Checkpoint(settings, Dataset.from_arrays(data), History(header["losses"], held_out))


def restore_state(path: Path, state: State) -> None:
    """One array at a time, since a second copy of all may not fit in memory."""
    with _opened(path) as archive:
        for name, values in state.items():
            values[:] = archive[f"state/{name}"].reshape(values.shape)


@contextmanager
def _opened(path: Path) -> Iterator[State]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                yield archive
        except InputError:
            raise
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError, NotImplementedError):
            raise InputError(f"{path} is damaged, or is no checkpoint; remove it to start over") from None


def _check_header(header: dict[str, Any], path: Path, settings: Settings) -> None:
    if header["format"] != FORMAT:
        raise ValueError
    if header["version"] != VERSION:
        raise InputError(f"{path} has format version {header['version']}; upgrade Puna to go on")
    if differing := [name for name, value in header["settings"].items() if settings.get(name) != value]:
        raise InputError(
            f"the unfinished run differs from this one in its {' and '.join(differing)}; "
            f"run it as before, or remove {path} to start over"
        )
