"""`puna lora`"""

from pathlib import Path
from typing import Annotated

import typer

from puna.cli.flags import ModelName, Threads, Verbose
from puna.cli.messages import format_size, say
from puna.cli.progress_bar import progress_bar
from puna.options.adapting import parse_scaled_files

app = typer.Typer(
    help="Convert LoRA adapters, or merge them into a model.", no_args_is_help=True, rich_markup_mode=None
)

Output = Annotated[
    Path, typer.Option("--output", "--outfile", "-o", metavar="FILE", help="The GGUF file to write.")
]


@app.command()
def convert(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where PEFT saved the adapter.")],
    base: Annotated[str, typer.Option("--base", metavar="MODEL", help="The model that it was trained on.")],
    output: Output,
    verbose: Verbose = False,
) -> None:
    """Turn a PEFT adapter into a GGUF one."""
    from puna.workshop.adapters import convert_lora

    with progress_bar() as report:
        convert_lora(folder, output, base=base, progress=report)
    say(f"Wrote {output} ({format_size(output.stat().st_size)})")


@app.command()
def merge(
    name: ModelName,
    lora: Annotated[
        list[str],
        typer.Option("--lora", "--lora-scaled", metavar="FILE[:SCALE]", help="An adapter. May be repeated."),
    ],
    output: Output,
    threads: Threads = None,
    verbose: Verbose = False,
) -> None:
    """Write a model with adapters added into its weights."""
    from puna.workshop.adapters import merge_lora

    with progress_bar() as report:
        merge_lora(name, parse_scaled_files(lora), output, threads=threads, progress=report)
    say(f"Wrote {output} ({format_size(output.stat().st_size)})")
