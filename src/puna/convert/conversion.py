"""One conversion from start to end. Everything is checked before the first byte is written."""

import math
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.convert.architectures import find_architecture
from puna.convert.checkpoint import Checkpoint
from puna.convert.encoding import encode
from puna.convert.pooling import pooling_metadata
from puna.convert.vocabulary import vocabulary_metadata
from puna.convert.weights import Weight
from puna.errors import InputError, UnsupportedError
from puna.formats.blocks import FORMATS, BlockFormat
from puna.formats.checkpoints import FileType, file_type_of
from puna.formats.signature import is_gguf
from puna.formats.writer import OutgoingTensor, write_gguf
from puna.progress import Progress, Reporter, silent

_FILE_TYPE_IDS = {"f32": 0, "f16": 1, "q8_0": 7, "bf16": 32}
# These are tiny, like vectors. A router's rounding would change which experts run, and llama.cpp needs
# the others so.
_EXACT = re.compile(
    r"ffn_gate_inp|position_embd|token_types|conv1d|rel_b|time_mix_(w\d|decay|first)|lerp|\.bias"
)
_BATCH = 1 << 17  # Numbers encoded at once: few enough that every step works in the CPU's cache.
_WORKERS = min(os.cpu_count() or 1, 4)  # More would only wait for the thread that reads and writes.


def convert(source: Checkpoint | Path, output: Path, file_type: FileType, report: Reporter = silent) -> None:
    """Write a checkpoint, or the folder of one, as the GGUF file `output`."""
    file_type = file_type_of(file_type)
    checkpoint = source if isinstance(source, Checkpoint) else Checkpoint.in_folder(source)
    metadata = check_convertible(checkpoint, output) | {"general.file_type": _FILE_TYPE_IDS[file_type]}
    weights = dict(find_architecture(checkpoint).tensors())
    if left := checkpoint.untaken():
        more = f" and {len(left) - 1} more" if left[1:] else ""
        raise UnsupportedError(
            f"the model that config.json describes has no place for tensor {left[0]!r}{more}"
        )

    formats = {name: _format_for(name, weight, file_type) for name, weight in weights.items()}
    done, total = 0, sum(formats[name].row_bytes(math.prod(weights[name].shape)) for name in weights)

    def encoded(name: str) -> Iterator[NDArray[Any]]:
        nonlocal done
        for piece in weights[name].pieces():
            if weights[name].format:
                yield piece.ravel()
                report(Progress("convert", done := done + piece.size, total))
                continue
            batches = np.split(piece.reshape(-1), range(_BATCH, piece.size, _BATCH))
            yield from workers.map(lambda batch: encode(name, batch, formats[name].name), batches)
            done += formats[name].row_bytes(piece.size)
            report(Progress("convert", done, total))

    report(Progress("convert", done, total))
    tensors = [OutgoingTensor(name, formats[name], weights[name].shape, encoded(name)) for name in weights]
    with ThreadPoolExecutor(_WORKERS) as workers:
        write_gguf(output, metadata, tensors)


def check_convertible(checkpoint: Checkpoint, output: Path) -> dict[str, Any]:
    """Raise whatever can be known before the weights are at hand, and give the file's metadata."""
    if not output.parent.is_dir():
        raise InputError(f"{output.parent}: no such folder")
    # This keeps the checkpoint's own files safe, under any name or link.
    if output.exists() and not (is_gguf(output) or (output.is_file() and output.stat().st_size == 0)):
        raise InputError(f"{output} exists and is not a GGUF file, so Puna will not replace it")
    architecture = find_architecture(checkpoint)
    own = pooling_metadata(checkpoint) | architecture.metadata()
    return {
        "general.architecture": architecture.name,
        "general.type": "model",
        "general.name": checkpoint.name,
        "general.quantization_version": 2,
        **{f"{architecture.name}.{key}": value for key, value in own.items()},
        **architecture.other_metadata(),
        **vocabulary_metadata(checkpoint, architecture.vocabulary_size),
    }


def _format_for(name: str, weight: Weight, file_type: FileType) -> BlockFormat:
    if weight.format:
        return FORMATS[weight.format]
    if weight.shape[-1] == 1 or len(weight.shape) == 1 or _EXACT.search(name):
        return FORMATS["F32"]
    wanted = FORMATS[file_type.upper()]
    return FORMATS["F16"] if weight.shape[-1] % wanted.columns else wanted
