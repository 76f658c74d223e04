"""`puna models`"""

from typing import Annotated

import typer

from puna.cli.flags import Verbose
from puna.cli.messages import format_size, print_table, say

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def models(context: typer.Context, verbose: Verbose = False) -> None:
    """List the cached models, or remove some."""
    if context.invoked_subcommand:
        return
    from puna.hub.cache import list_entries, models_folder

    entries = list_entries()
    sizes = [entry.disk_size() for entry in entries]
    print_table([
        (entry.read().name, format_size(size), "" if entry.model() else "unfinished")
        for entry, size in zip(entries, sizes, strict=True)
    ])  # fmt: skip
    say(f"{format_size(sum(sizes)) if entries else 'No models'} in {models_folder()}")


@app.command("rm")
def remove(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="As `puna models` lists them.")],
    verbose: Verbose = False,
) -> None:
    """Remove models from the cache."""
    from puna.hub.cache import remove_model

    for name in names:
        removed, size = remove_model(name)
        say(f"Removed {removed} ({format_size(size)})")
