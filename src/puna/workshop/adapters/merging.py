"""A model with adapters added into its matrices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from puna import hub
from puna.backends.cpu import machine
from puna.backends.cpu.plan import Plan
from puna.backends.cpu.settings import Settings
from puna.convert.quantizing.encoder import Encoder
from puna.errors import InputError
from puna.formats.adapters import Adapter, read_adapter
from puna.formats.blocks import FORMATS
from puna.formats.copying import check_gguf_output, stored_metadata
from puna.formats.reader import read_gguf
from puna.formats.tensor import StoredTensor
from puna.formats.writer import OutgoingTensor, write_gguf
from puna.graph.batch import Chunk, pages_for
from puna.graph.tensor import embed
from puna.jit import host
from puna.options import LoadOptions
from puna.options.adapting import File, ScaledFiles, scaled_files
from puna.progress import Progress, reporter_for

STEP_ROWS = 256


def merge_adapters(
    model: File,
    lora: ScaledFiles,
    output: File,
    *,
    threads: int | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> None:
    """Matrices that change are written as F16, or as F32 if they were. All other tensors are copied."""
    report, output, files = reporter_for(progress), Path(output), scaled_files("lora", lora)
    threads = LoadOptions(threads=threads).threads or machine.default_threads()
    settings = Settings(
        isa=host.selected(), threads=threads, max_tokens=STEP_ROWS, page_count=pages_for(STEP_ROWS)
    )
    if not files:
        raise InputError("merging needs at least one adapter")
    adapters = [(read_adapter(Path(path)), scale) for path, scale in files]
    file = read_gguf(hub.resolve(model, report))
    check_gguf_output(output, [file.path, *(adapter.file.path for adapter, _ in adapters)])
    for adapter, _ in adapters:
        adapter.check_fits(file)
    done, total = 0, sum(tensor.data.size for tensor in file.tensors.values())

    def counted(tensor: StoredTensor, pieces: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        nonlocal done
        yield from pieces
        tensor.release()
        report(Progress("convert", done := done + tensor.data.size, total))

    def outgoing(tensor: StoredTensor) -> OutgoingTensor:
        format = tensor.format
        pieces: Iterable[NDArray[Any]] = [tensor.data]
        if own := [
            (adapter, scale) for adapter, scale in adapters if scale and tensor.name in adapter.factors
        ]:
            format = FORMATS["F32" if format.name == "F32" else "F16"]
            encoder.check(tensor, format)
            pieces = (
                piece for rows in _merged(tensor, own, settings) for piece in encoder.encode(rows, format)
            )
        return OutgoingTensor(tensor.name, format, tensor.shape, counted(tensor, pieces))

    with closing(Encoder(threads)) as encoder:
        write_gguf(output, stored_metadata(file), list(map(outgoing, file.tensors.values())))


def _merged(
    matrix: StoredTensor, adapters: Sequence[tuple[Adapter, float]], settings: Settings
) -> Iterator[StoredTensor]:
    """As a graph whose tokens are row numbers, so that the kernels of inference decode, multiply and add."""
    merged = embed(matrix)
    for adapter, scale in adapters:
        a, b = adapter.factors[matrix.name]
        merged += (embed(b) * (scale * adapter.gain(matrix.name))).matmul(
            StoredTensor.of(a.name, a.to_floats().T)
        )
    with closing(Plan({"rows": merged}, settings)) as plan:
        for start in range(0, matrix.shape[0], STEP_ROWS):
            rows = range(start, min(start + STEP_ROWS, matrix.shape[0]))
            values = plan.run([Chunk(rows, rows, 0, range(settings.page_count), 0)])
            yield StoredTensor.of(matrix.name, values)
