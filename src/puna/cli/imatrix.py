"""`puna imatrix`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from puna.cli.flags import Verbose, chosen, with_flags_of
from puna.cli.messages import print_table, say
from puna.cli.progress_bar import progress_bar
from puna.options.measuring import USUAL_MATRIX, ImportanceOptions

if TYPE_CHECKING:
    from puna.workshop.importance.statistics import Statistics

HEADING = [
    "tensor", "columns", "sum", "min", "max", "mean", "deviation", "entropy", "cosine", "unused experts",
]  # fmt: skip


@with_flags_of(ImportanceOptions)
def imatrix(
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="A GGUF file, a folder or owner/repo.")
    ] = None,
    text: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="The text to read.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help=f"The file to write. Default: {USUAL_MATRIX}."),
    ] = None,
    in_files: Annotated[
        list[Path] | None, typer.Option("--in-file", metavar="FILE", help="A matrix to add. May be repeated.")
    ] = None,
    show: Annotated[bool, typer.Option("--show-statistics", help="Print a line for each tensor.")] = False,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Find which weights matter on a text, for `puna quantize --imatrix`."""
    from puna import workshop
    from puna.formats.importance import read_matrix

    options, files = chosen(ImportanceOptions, keywords), in_files or []
    if not (show and files) or model or text or output:
        with progress_bar() as report:
            path = workshop.imatrix(
                model, text, output or USUAL_MATRIX, in_files=files, progress=report, **options
            )
        matrix, files = read_matrix(path), [path]
        say(f"Wrote {path} ({len(matrix.sums)} tensors, {matrix.chunk_count} chunks)")
    if show:
        print_table([HEADING, *map(_row, workshop.imatrix_statistics(files))])


def _row(each: "Statistics") -> list[str]:
    sizes = (f"{value:.4g}" for value in (each.sum, each.min, each.max, each.mean, each.deviation))
    cosine = "-" if each.cosine is None else f"{each.cosine:.3f}"
    return [each.name, str(each.columns), *sizes, f"{each.entropy:.1%}", cosine, str(each.unused_experts)]
