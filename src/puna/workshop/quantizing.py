"""Make a model's file smaller."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from puna.convert.quantizing.rewriting import rewrite
from puna.errors import InputError
from puna.formats.copying import check_gguf_output
from puna.formats.file_types import file_type_of
from puna.formats.reader import read_gguf
from puna.options.quantizing import QuantizingOptions
from puna.progress import Progress, reporter_for
from puna.workshop.originals import Source, resolve_original


def quantize(
    model: Source,
    output: Source,
    type: str,
    *,
    progress: Callable[[Progress], object] | None = None,
    **options: Any,
) -> Path:
    """Write `model` to `output` in a type such as "Q4_K_M", or as it is for "COPY".

    `options` are the fields of `QuantizingOptions`.
    """
    chosen, output, report = QuantizingOptions.from_keywords(options), Path(output), reporter_for(progress)
    guides = [] if chosen.imatrix is None else [Path(chosen.imatrix)]
    file_type = None if str(type).upper() == "COPY" else file_type_of(type, has_importance=bool(guides))
    if file_type is None and chosen != QuantizingOptions(threads=chosen.threads):
        raise InputError("COPY changes no tensor, so it takes no option but the number of threads")
    check_gguf_output(output, guides)  # Before any download.
    source = resolve_original(model, report)
    check_gguf_output(output, [source])
    rewrite(read_gguf(source), output, file_type, chosen, report)
    return output
