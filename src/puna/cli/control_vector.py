"""`puna control-vector`"""

from pathlib import Path
from typing import Annotated

import typer

from puna.cli.flags import ModelName, Threads, Verbose
from puna.cli.messages import format_size, say
from puna.cli.progress_bar import progress_bar


def control_vector(
    name: ModelName,
    positive_file: Annotated[
        Path, typer.Option(metavar="FILE", help="Prompts with the quality, one on each line.")
    ],
    negative_file: Annotated[Path, typer.Option(metavar="FILE", help="Their opposites, in the same order.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The GGUF file to write.")],
    method: Annotated[
        str, typer.Option(metavar="pca|mean", help="How the pairs become one direction.")
    ] = "pca",
    threads: Threads = None,
    verbose: Verbose = False,
) -> None:
    """Make a control vector from positive and negative prompts."""
    from puna.workshop import steering

    with progress_bar() as report:
        steering.control_vector(
            name, positive_file, negative_file, output, method=method, threads=threads, progress=report
        )
    say(f"Wrote {output} ({format_size(output.stat().st_size)})")
