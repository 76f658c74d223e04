"""`puna quantize`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from puna.cli.flags import Verbose, chosen, with_flags_of
from puna.cli.messages import format_size, say
from puna.cli.progress_bar import progress_bar
from puna.formats.file_types import FILE_TYPE_IDS
from puna.options.quantizing import QuantizingOptions


@with_flags_of(QuantizingOptions)
def quantize(
    model: Annotated[str, typer.Argument(metavar="IN", help="A GGUF file, a folder or owner/repo.")],
    output: Annotated[Path, typer.Argument(metavar="OUT", help="The GGUF file to write.")],
    file_type: Annotated[
        str, typer.Argument(metavar="TYPE", help=f"{', '.join(FILE_TYPE_IDS).upper()} or COPY.")
    ],
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Store a model's weights in fewer bits."""
    from puna import workshop

    with progress_bar() as report:
        workshop.quantize(model, output, file_type, progress=report, **chosen(QuantizingOptions, keywords))
    say(f"Wrote {output} ({format_size(output.stat().st_size)})")
