"""One conversion from start to end. Everything is checked before the first byte is written."""

import math
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from puna.convert.architectures import find_architecture
from puna.convert.checkpoint import Checkpoint
from puna.convert.pooling import pooling_metadata
from puna.convert.quantizing.choosing import choose_formats
from puna.convert.quantizing.encoder import Encoder
from puna.convert.vocabulary import vocabulary_metadata
from puna.convert.weights import Weight, as_tensor
from puna.errors import UnsupportedError
from puna.formats.blocks import FORMATS, BlockFormat
from puna.formats.copying import check_gguf_output
from puna.formats.file_types import FILE_TYPE_IDS, FileType, file_type_of
from puna.formats.metadata import Metadata
from puna.formats.writer import OutgoingTensor, write_gguf
from puna.options.quantizing import QuantizingOptions
from puna.progress import Progress, Reporter, silent

_UNMIXED = ("f32", "f16", "bf16", "q8_0")
# These are tiny, like vectors. A router's rounding would change which experts run, and llama.cpp needs
# the others so.
_EXACT = re.compile(
    r"ffn_gate_inp|position_embd|token_types|conv1d|rel_b|time_mix_(w\d|decay|first)|lerp|\.bias"
)


def convert(source: Checkpoint | Path, output: Path, file_type: FileType, report: Reporter = silent) -> None:
    """Write a checkpoint, or the folder of one, as the GGUF file `output`."""
    file_type = file_type_of(file_type)
    checkpoint = source if isinstance(source, Checkpoint) else Checkpoint.in_folder(source)
    metadata = check_convertible(checkpoint, output) | {"general.file_type": FILE_TYPE_IDS[file_type]}
    weights = dict(find_architecture(checkpoint).tensors())
    if left := checkpoint.untaken():
        more = f" and {len(left) - 1} more" if left[1:] else ""
        raise UnsupportedError(
            f"the model that config.json describes has no place for tensor {left[0]!r}{more}"
        )

    formats = _formats(weights, Metadata(metadata), file_type)
    done, total = 0, sum(formats[name].row_bytes(math.prod(weights[name].shape)) for name in weights)

    def encoded(name: str) -> Iterator[NDArray[Any]]:
        nonlocal done
        for piece in weights[name].pieces():
            if weights[name].format:
                yield piece.ravel()
                report(Progress("convert", done := done + piece.size, total))
                continue
            yield from encoder.encode(as_tensor(name, piece), formats[name])
            done += formats[name].row_bytes(piece.size)
            report(Progress("convert", done, total))

    def check(name: str) -> None:
        for piece in () if weights[name].format else weights[name].pieces():
            encoder.check(as_tensor(name, piece), formats[name])
            report(Progress("convert", done, total))

    report(Progress("convert", done, total))
    tensors = [OutgoingTensor(name, formats[name], weights[name].shape, encoded(name)) for name in weights]
    with closing(Encoder()) as encoder:
        # A search takes far longer than reading twice, so a NaN is found before it.
        for name in () if file_type in _UNMIXED else weights:
            check(name)
        write_gguf(output, metadata, tensors)


def check_convertible(checkpoint: Checkpoint, output: Path) -> dict[str, Any]:
    """Raise whatever can be known before the weights are at hand, and give the file's metadata."""
    check_gguf_output(output)  # No file of a checkpoint is a GGUF file, so they are safe under any name.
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


def _formats(weights: dict[str, Weight], metadata: Metadata, file_type: FileType) -> dict[str, BlockFormat]:
    if file_type in _UNMIXED:
        return {name: _format_for(name, weight, file_type) for name, weight in weights.items()}
    # As if an F16 file were quantized.
    formats = _formats(weights, metadata, "f16")
    shapes = {name: weight.shape for name, weight in weights.items()}
    mixed = choose_formats(shapes, metadata, file_type, QuantizingOptions())
    return {name: mixed.get(name, each) if each.name == "F16" else each for name, each in formats.items()}


def _format_for(name: str, weight: Weight, file_type: FileType) -> BlockFormat:
    if weight.format:
        return FORMATS[weight.format]
    if weight.shape[-1] == 1 or len(weight.shape) == 1 or _EXACT.search(name):
        return FORMATS["F32"]
    wanted = FORMATS[file_type.upper()]
    return FORMATS["F16"] if weight.shape[-1] % wanted.columns else wanted
