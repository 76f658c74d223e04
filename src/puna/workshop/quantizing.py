"""Make a model's file smaller."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from puna.convert.quantizing.rewriting import rewrite
from puna.formats.copying import check_gguf_output
from puna.formats.file_types import file_type_of
from puna.formats.reader import read_gguf
from puna.hub import resolve
from puna.options.quantizing import QuantizingOptions
from puna.progress import Progress, reporter_for


def quantize(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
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
    check_gguf_output(output, guides)  # Before any download.
    source = resolve(model, report)
    check_gguf_output(output, [source])
    rewrite(read_gguf(source), output, file_type, chosen, report)
    return output
