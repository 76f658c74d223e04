"""LoRA adapters, in llama.cpp's GGUF layout."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError, ModelFileError, UnsupportedError
from puna.formats.kinds import FileKind, require_kind
from puna.formats.lineage import marks_of
from puna.formats.reader import GGUFFile, read_gguf
from puna.formats.tensor import StoredTensor
from puna.formats.writer import OutgoingTensor, write_gguf

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"
_ALPHA = "adapter.lora.alpha"


def is_embedding(name: str) -> bool:
    return name.endswith(EMBEDDING)


def adapted_tensor(model: GGUFFile, name: str) -> StoredTensor | None:
    """The matrix, or stack of them, that factors of this name change."""
    tensor = model.tensors.get(EMBEDDING if name == OUTPUT and OUTPUT not in model.tensors else name)
    # llama.cpp's quantizer drops the axis of a matrix's one row.
    return replace(tensor, shape=(1, *tensor.shape)) if tensor and len(tensor.shape) == 1 else tensor


def changed_shape(name: str, a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...] | None:
    """From the shapes of two factors, if they fit each other."""
    if is_embedding(name):
        return (a[0], b[0]) if len(a) == len(b) == 2 and a[1] == b[1] else None
    return (*b[:-1], a[-1]) if len(b) in (2, 3) and a[:-1] == (*b[:-2], b[-1]) else None


class Factors(NamedTuple):
    """`b @ a` is a change to a matrix, or to each of a stack of experts. An embedding's is `a @ b.T`."""

    a: StoredTensor  # (rank, columns)
    b: StoredTensor  # (rows, rank)


@dataclass(frozen=True, eq=False)
class Adapter:
    file: GGUFFile
    architecture: str
    alpha: float
    factors: dict[str, Factors]  # By the name of the model's tensor.

    def gain(self, name: str) -> float:
        """What multiplies this tensor's change at a scale of 1. An alpha of 0 means that none was set."""
        return self.alpha / self.factors[name].b.shape[-1] if self.alpha else 1.0

    def digest(self) -> bytes:
        """Saved states hold it, so it must never change."""
        digest = hashlib.sha256(repr(self.alpha).encode())
        for name, tensor in sorted(self.file.tensors.items()):
            digest.update(f"{name} {tensor.format.type_id} {tensor.shape}".encode())
            digest.update(tensor.data.data)
        return digest.digest()

    def check_fits(self, model: GGUFFile) -> None:
        misfit = f"{self.file.path} is an adapter for another model"
        if self.architecture != (architecture := model.metadata.text("general.architecture")):
            raise InputError(f"{misfit}: its architecture is {self.architecture!r:.80}, not {architecture!r}")
        for name, (a, b) in self.factors.items():
            if (tensor := adapted_tensor(model, name)) is None:
                raise InputError(f"{misfit}: this one has no tensor {name!r:.100}")
            if (shape := changed_shape(name, a.shape, b.shape)) != tensor.shape:
                raise InputError(f"{misfit}: it takes {name} to be {shape}, not {tensor.shape}")


def read_adapter(path: Path) -> Adapter:
    if path.is_dir() or path.name in ("adapter_model.safetensors", "adapter_config.json"):
        raise ModelFileError(f"{path}: not a GGUF file; `puna lora convert` makes one from PEFT's folder")
    file = require_kind(read_gguf(path), FileKind.ADAPTER)
    metadata = file.metadata
    if (kind := metadata.text("adapter.type", "")) != "lora":
        raise UnsupportedError(f"{path}: its adapter.type is {kind!r:.80}, so it is not a LoRA adapter")
    if "adapter.alora.invocation_tokens" in metadata:
        raise UnsupportedError(f"{path}: activated LoRA (aLoRA) is not supported")
    if not math.isfinite(alpha := metadata.number(_ALPHA, 0.0)):
        raise ModelFileError(f"{path}: its alpha is {alpha}")
    if not file.tensors:
        raise ModelFileError(f"{path}: the adapter has no tensors")
    for name in file.tensors:
        if not name.endswith((".lora_a", ".lora_b")):
            raise UnsupportedError(f"{path}: tensor {name!r:.100} is not a LoRA factor")
    factors = {name: _factors(file, name) for name in (each.rpartition(".")[0] for each in file.tensors)}
    for name, tensor in file.tensors.items():
        if not np.isfinite(tensor.to_floats()).all():
            raise ModelFileError(f"{path}: tensor {name!r:.100} holds NaN or infinity")
    return Adapter(file, metadata.text("general.architecture"), alpha, factors)


def _factors(file: GGUFFile, name: str) -> Factors:
    a, b = (file.tensors.get(f"{name}.lora_{letter}") for letter in "ab")
    if a is None or b is None:
        raise ModelFileError(f"{file.path}: {name!r:.100} has only one of its two factors")
    if changed_shape(name, a.shape, b.shape) is None:
        raise ModelFileError(f"{file.path}: the factors of {name!r:.100} are {a.shape} and {b.shape}")
    return Factors(a, b)


def write_adapter(
    path: Path,
    architecture: str,
    alpha: float,
    factors: Mapping[str, tuple[NDArray[Any], NDArray[Any]]],
    made_for: GGUFFile | None = None,
) -> None:
    """`factors` are shaped as in `Factors`, and are stored as F32."""
    metadata = {
        "general.architecture": architecture,
        "general.type": "adapter",
        "adapter.type": "lora",
        _ALPHA: float(alpha),
        **(marks_of(made_for) if made_for else {}),
    }
    tensors = [
        StoredTensor.of(f"{name}.lora_{letter}", values)
        for name, pair in factors.items()
        for letter, values in zip("ab", pair, strict=True)
    ]
    write_gguf(path, metadata, [OutgoingTensor(t.name, t.format, t.shape, [t.data]) for t in tensors])
