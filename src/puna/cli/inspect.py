"""`puna inspect`"""

from typing import Annotated

import typer

from puna.cli.flags import ModelName, Verbose
from puna.cli.progress_bar import progress_bar


def inspect(
    model: ModelName,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every value in full.")] = False,
    verbose: Verbose = False,
) -> None:
    """Show a model's metadata and tensors."""
    from puna.cli.description import print_json, print_summary
    from puna.formats.reader import read_gguf
    from puna.hub import resolve

    with progress_bar() as report:
        file = read_gguf(resolve(model, report))
    (print_json if as_json else print_summary)(file)
