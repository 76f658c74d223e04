"""Control vectors, in llama.cpp's GGUF layout."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError, ModelFileError
from puna.formats.kinds import FileKind, require_kind
from puna.formats.lineage import marks_of, warn_if_made_for_another
from puna.formats.reader import GGUFFile, read_gguf
from puna.formats.tensor import StoredTensor
from puna.formats.writer import OutgoingTensor, write_gguf

# What is added to the output of each layer. They count from 0, but the format has no place for that one.
Directions: TypeAlias = Mapping[int, NDArray[np.float32]]


def read_control_vector(path: Path, model: GGUFFile) -> Directions:
    """It must be one for this model."""
    file = require_kind(read_gguf(path), FileKind.CONTROL_VECTOR)
    architecture = model.metadata.text("general.architecture")
    width, depth = (
        model.metadata.integer(f"{architecture}.{key}") for key in ("embedding_length", "block_count")
    )
    misfit, directions = f"{path} is a control vector for another model", {}
    for name, tensor in file.tensors.items():
        if not re.fullmatch(r"direction\.[1-9][0-9]{0,8}", name):
            raise ModelFileError(f"{path}: tensor {name!r:.100} is not the direction of a layer from 1 on")
        if tensor.shape != (width,):
            raise InputError(f"{misfit}: {name} is {tensor.shape}, but this one's width is {width}")
        if (layer := int(name.removeprefix("direction."))) >= depth:
            raise InputError(f"{misfit}: it has {name}, but this one's last layer is {depth - 1}")
        directions[layer] = tensor.to_floats().copy()
        if not np.isfinite(directions[layer]).all():
            raise ModelFileError(f"{path}: tensor {name} holds NaN or infinity")
    warn_if_made_for_another(file, model)
    return directions


def write_control_vector(
    path: Path, architecture: str, directions: Directions, made_for: GGUFFile | None = None
) -> None:
    metadata = {
        "general.architecture": "controlvector",
        "controlvector.model_hint": architecture,
        "controlvector.layer_count": np.int32(len(directions)),
        **(marks_of(made_for) if made_for else {}),
    }
    tensors = [StoredTensor.of(f"direction.{layer}", values) for layer, values in directions.items()]
    write_gguf(path, metadata, [OutgoingTensor(t.name, t.format, t.shape, [t.data]) for t in tensors])
