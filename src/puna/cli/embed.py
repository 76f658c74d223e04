"""`puna embed`"""

import json
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from puna.cli.flags import ModelName, Verbose, chosen, with_flags_of
from puna.cli.progress_bar import progress_bar
from puna.cli.prompt import STDIN, read_text
from puna.errors import InputError
from puna.options import LoadOptions


@with_flags_of(LoadOptions)
def embed(
    model: ModelName,
    texts: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]...", help="Without any, each line of stdin is one.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Take each line of it as a text.")
    ] = None,
    pooling: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="none, mean, cls, last or rank. Default: the model's own."),
    ] = None,
    normalize: Annotated[bool, typer.Option(help="Scale each vector to length 1.")] = True,
    truncate: Annotated[bool, typer.Option("--truncate", help="Cut a text that is too long.")] = False,
    query: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Rank the texts for this, with a cross-encoder.")
    ] = None,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Print a line of JSON for each text: its vector, or with --query its score."""
    from dataclasses import asdict

    from puna.api import Model
    from puna.models.network import Pooling

    if texts and file:
        raise InputError("give the texts as arguments or with --file, and not both")
    if pooling not in (None, "rank") and query is not None:
        raise InputError("--query takes the classifier's scores, so --pooling does not apply")
    options = chosen(LoadOptions, keywords)
    texts = texts or _lines(read_text(file or STDIN))
    with progress_bar() as report:
        loaded = Model(model, progress=report, **options)
    with loaded:
        if query is not None:
            for ranked in loaded.rerank(query, texts, truncate=truncate):
                print(json.dumps(asdict(ranked)))
            return
        kind = cast(Pooling | None, pooling)  # The model checks it.
        for index, vector in enumerate(
            loaded.embed(texts, pooling=kind, normalize=normalize, truncate=truncate)
        ):
            print(json.dumps({"index": index, "embedding": vector.tolist()}))


def _lines(content: str) -> list[str]:
    """A blank line among the others is a text too, so that the output's lines match the input's."""
    if not (filled := content.rstrip()):
        raise InputError("there is no text to embed")
    return content.split("\n")[: filled.count("\n") + 1]
