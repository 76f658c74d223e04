"""From one GGUF file to another. Everything is checked before the first byte is written."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from puna.convert.quantizing.choosing import choose_formats
from puna.convert.quantizing.encoder import Encoder
from puna.convert.quantizing.importance import Importance, check_coverage, importance_for
from puna.errors import InputError, UnsupportedError
from puna.formats.blocks import BlockFormat
from puna.formats.copying import stored_metadata
from puna.formats.file_types import FILE_TYPE_IDS, FileType
from puna.formats.reader import GGUFFile
from puna.formats.tensor import StoredTensor
from puna.formats.writer import OutgoingTensor, write_gguf
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS
from puna.models import ARCHITECTURES
from puna.options.quantizing import QuantizingOptions
from puna.paths import make_room
from puna.progress import Progress, Reporter

logger = logging.getLogger(__name__)


def rewrite(
    file: GGUFFile, output: Path, file_type: FileType | None, options: QuantizingOptions, report: Reporter,
    overrides: Mapping[str, object] = {},
) -> None:  # fmt: skip
    """With no `file_type`, every tensor is copied. `overrides` replace or add metadata keys."""
    changes = _changes(file, file_type, options) if file_type else {}
    importance = importance_for(file, Path(options.imatrix)) if options.imatrix is not None else {}
    check_coverage(importance, changes)
    metadata = _metadata(file, file_type, options, importance) if file_type else stored_metadata(file)
    formats = {name: changes.get(name, tensor.format) for name, tensor in file.tensors.items()}
    done, total = 0, sum(_size(tensor, formats[name]) for name, tensor in file.tensors.items())
    make_room(output, total)

    def pieces(tensor: StoredTensor) -> Iterator[NDArray[np.uint8]]:
        nonlocal done
        format = changes.get(tensor.name)
        for piece in encoder.encode(tensor, format, importance.get(tensor.name)) if format else [tensor.data]:
            yield piece
            report(Progress("quantize", done := done + piece.size, total))
        tensor.release()

    with closing(Encoder(options.threads)) as encoder:
        if file_type:
            _check_values(file, formats, encoder, report)
        report(Progress("quantize", done, total))
        tensors = [
            OutgoingTensor(name, formats[name], each.shape, pieces(each))
            for name, each in file.tensors.items()
        ]
        write_gguf(output, {**metadata, **overrides}, tensors)


def _changes(file: GGUFFile, file_type: FileType, options: QuantizingOptions) -> dict[str, BlockFormat]:
    architecture = file.metadata.text("general.architecture", "")
    if f"{architecture}.block_count" not in file.metadata or file.metadata.get("general.type") == "adapter":
        raise InputError(f"{file.path} is not a language model")
    if architecture not in ARCHITECTURES:
        logger.warning(
            "Puna does not know %.40r, so it may quantize tensors that must be floats", architecture
        )
    shapes, changes = {name: tensor.shape for name, tensor in file.tensors.items()}, {}
    for name, format in choose_formats(shapes, file.metadata, file_type, options).items():
        stored = file.tensors[name].format
        # Models are trained in MXFP4, so any other type is larger or worse.
        if format == stored or (stored.name == "MXFP4" and not options.allow_requantize):
            continue
        if not _is_readable(file.tensors[name]):
            raise UnsupportedError(f"tensor {name} has type {stored.name}, which Puna does not read")
        if stored.name not in FLOAT_FORMATS and not options.allow_requantize:
            raise InputError(
                f"tensor {name} is {stored.name} already, and a second rounding adds to its error; "
                "start from an F16 file, or give --allow-requantize"
            )
        changes[name] = format
    return changes


def _metadata(
    file: GGUFFile, file_type: FileType, options: QuantizingOptions, importance: Importance
) -> dict[str, object]:
    metadata = stored_metadata(file)
    metadata = {key: value for key, value in metadata.items() if not key.startswith("quantize.imatrix.")}
    metadata |= {"general.file_type": FILE_TYPE_IDS[file_type], "general.quantization_version": 2}
    if options.imatrix is not None:
        metadata["quantize.imatrix.file"] = Path(options.imatrix).name
        metadata["quantize.imatrix.entries_count"] = len(importance)
    return metadata


def _check_values(
    file: GGUFFile, formats: Mapping[str, BlockFormat], encoder: Encoder, report: Reporter
) -> None:
    tensors = list(filter(_is_readable, file.tensors.values()))
    done, total = 0, sum(each.data.size for each in tensors)
    for tensor in tensors:
        encoder.check(tensor, formats[tensor.name])
        tensor.release()
        report(Progress("load", done := done + tensor.data.size, total))


def _is_readable(tensor: StoredTensor) -> bool:
    return tensor.format.name in (*FLOAT_FORMATS, *QUANTIZED_FORMATS)


def _size(tensor: StoredTensor, format: BlockFormat) -> int:
    return format.row_bytes(tensor.data.size // tensor.format.size * tensor.format.columns)
