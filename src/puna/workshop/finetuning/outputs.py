"""The files that a run writes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from puna.errors import InputError
from puna.formats.adapters import write_adapter
from puna.formats.copying import stored_metadata
from puna.formats.reader import GGUFFile
from puna.formats.tensor import StoredTensor
from puna.formats.writer import OutgoingTensor, write_gguf
from puna.options.training import TrainerOptions

Weights = Mapping[str, NDArray[Any]]


@contextmanager
def claimed(output: Path) -> Iterator[None]:
    """Two runs would spoil each other's checkpoint. The system frees the claim when its holder dies."""
    path = output.with_name(f".{output.name}.lock")
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is training {output} right now") from None
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            path.unlink()


def write_trained(path: Path, base: GGUFFile, state: Weights, options: TrainerOptions) -> None:
    """Of a trainer's `state`, only the weights are written."""
    if not all(np.isfinite(values).all() for values in state.values()):
        raise InputError("the trained weights are not finite; try a lower learning rate")
    if options.full:
        _write_model(path, base, state)
    else:
        _write_adapter(path, base, state, options.adapter_alpha)


def _write_adapter(path: Path, base: GGUFFile, weights: Weights, alpha: float) -> None:
    names = [name.removesuffix(".lora_a") for name in weights if name.endswith(".lora_a")]
    pairs = {name: (weights[f"{name}.lora_a"], weights[f"{name}.lora_b"]) for name in names}
    write_adapter(path, base.metadata.text("general.architecture"), alpha, pairs, made_for=base)


def _write_model(path: Path, base: GGUFFile, weights: Weights) -> None:
    """One file, with each tensor in the type that the base has for it."""
    from puna.convert.encoding import encode  # The converter's libraries would weigh on an adapter's run.

    def pieces(tensor: StoredTensor) -> Iterator[NDArray[Any]]:
        trained = weights.get(tensor.name)
        yield tensor.data if trained is None else encode(tensor.name, trained.ravel(), tensor.format.name)

    tensors = [
        OutgoingTensor(each.name, each.format, each.shape, pieces(each)) for each in base.tensors.values()
    ]
    write_gguf(path, stored_metadata(base), tensors)
