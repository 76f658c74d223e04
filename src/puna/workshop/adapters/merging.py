"""A model with adapters added into its matrices."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from puna import hub
from puna.backends.cpu import machine
from puna.convert.quantizing.encoder import Encoder
from puna.errors import InputError
from puna.formats.adapters import EMBEDDING, OUTPUT, Adapter, read_adapter
from puna.formats.blocks import FORMATS
from puna.formats.copying import check_gguf_output, stored_metadata
from puna.formats.file_types import FILE_TYPE_IDS
from puna.formats.kinds import FileKind, require_kind
from puna.formats.lineage import warn_if_made_for_another
from puna.formats.reader import GGUFFile, read_gguf
from puna.formats.tensor import StoredTensor
from puna.formats.writer import OutgoingTensor, write_gguf
from puna.models import build_network
from puna.options import LoadOptions
from puna.options.adapting import File, ScaledFiles, scaled_files
from puna.progress import Progress, reporter_for
from puna.workshop.adapters.summing import changed_rows
from puna.workshop.measuring.soundness import require_finite

logger = logging.getLogger(__name__)

_ALWAYS_TIED = ("gemma", "gemma2")  # In llama.cpp.


def merge_lora(
    model: File,
    lora: ScaledFiles,
    output: File,
    *,
    threads: int | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Path:
    """Matrices that change are written as F16, or as F32 if they were. All other tensors are copied."""
    report, output, files = reporter_for(progress), Path(output), scaled_files("lora", lora)
    threads = LoadOptions(threads=threads).threads or machine.default_threads()
    if not files:
        raise InputError("merging needs at least one adapter")
    adapters = [(read_adapter(Path(path)), scale) for path, scale in files]
    check_gguf_output(output, [adapter.file.path for adapter, _ in adapters])
    file = require_kind(read_gguf(hub.resolve(model, report)), FileKind.MODEL)
    check_gguf_output(output, [file.path])
    changes: dict[str, list[tuple[Adapter, float]]] = {}
    for adapter, scale in adapters:
        adapter.check_fits(file)
        warn_if_made_for_another(adapter.file, file)
        for name in adapter.factors if scale else ():
            changes.setdefault(name, []).append((adapter, scale))
    require_finite(file, threads)
    tensors = [*file.tensors.values(), *_untied_output(file, changes)]
    done, total = 0, sum(tensor.data.size for tensor in tensors)

    def counted(tensor: StoredTensor, pieces: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        nonlocal done
        yield from pieces
        tensor.release()
        report(Progress("merge", done := done + tensor.data.size, total))

    def outgoing(tensor: StoredTensor) -> OutgoingTensor:
        if tensor.name not in changes:
            return OutgoingTensor(tensor.name, tensor.format, tensor.shape, counted(tensor, [tensor.data]))
        format = FORMATS["F32" if tensor.format.name == "F32" else "F16"]
        encoder.check(tensor, format)
        runs = changed_rows(tensor, changes[tensor.name], threads)
        pieces = (piece for rows in runs for piece in encoder.encode(rows, format))
        return OutgoingTensor(tensor.name, format, tensor.shape, counted(tensor, pieces))

    with closing(Encoder(threads)) as encoder:
        merged = list(map(outgoing, tensors))
        write_gguf(output, stored_metadata(file) | _file_type(merged), merged)
    return output


def _file_type(tensors: list[OutgoingTensor]) -> dict[str, int]:
    """The key tells what most weights are, so an adapter of a few matrices leaves it true."""
    halves = sum(math.prod(each.shape) for each in tensors if each.format.name == "F16")
    are_most = 2 * halves > sum(math.prod(each.shape) for each in tensors)
    return {"general.file_type": FILE_TYPE_IDS["f16"]} if are_most else {}


def _untied_output(file: GGUFFile, changed: Collection[str]) -> list[StoredTensor]:
    """An embedding that also gives the logits becomes two matrices, once either of its uses changes."""
    if OUTPUT in file.tensors or not (EMBEDDING in changed or OUTPUT in changed):
        return []
    if "logits" not in build_network(file).results:
        return []
    if (architecture := file.metadata.text("general.architecture")) in _ALWAYS_TIED:
        logger.warning("The result has an output matrix, which llama.cpp refuses in a %s model", architecture)
    return [replace(file.tensors[EMBEDDING], name=OUTPUT)]
