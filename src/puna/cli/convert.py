"""`puna convert`"""

from pathlib import Path
from typing import Annotated

import typer

from puna.cli.flags import Verbose
from puna.cli.messages import format_size, say
from puna.cli.progress_bar import progress_bar
from puna.formats.file_types import CONVERTED_TYPES, file_type_of


def convert(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A checkpoint's folder, or owner/repo.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The GGUF file to write.")],
    file_type: Annotated[
        str, typer.Option("--type", metavar="TYPE", help=f"One of {', '.join(CONVERTED_TYPES)}.")
    ] = "f16",
    verbose: Verbose = False,
) -> None:
    """Turn a Hugging Face checkpoint into a GGUF file."""
    from puna.hub import convert_to

    with progress_bar() as report:
        convert_to(source, output, file_type_of(file_type), report)
    say(f"Wrote {output} ({format_size(output.stat().st_size)})")
