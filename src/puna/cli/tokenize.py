"""`puna tokenize`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from puna.cli.flags import ModelName, Verbose
from puna.cli.messages import printable
from puna.cli.progress_bar import progress_bar
from puna.cli.prompt import STDIN, read_text
from puna.errors import InputError


def tokenize(
    model: ModelName,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="Without it, stdin is read.")] = None,
    prompt: Annotated[str | None, typer.Option("--prompt", "-p", metavar="TEXT", help="The text.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Read the text from here.")
    ] = None,
    stdin: Annotated[bool, typer.Option("--stdin", help="Read the text from stdin.")] = False,
    ids: Annotated[bool, typer.Option("--ids", help="Print only the ids, as a JSON list.")] = False,
    no_bos: Annotated[bool, typer.Option("--no-bos", help="Add no BOS, and no closing EOS or SEP.")] = False,
    no_parse_special: Annotated[
        bool, typer.Option("--no-parse-special", help="Take control tokens as plain text.")
    ] = False,
    show_count: Annotated[bool, typer.Option("--show-count", help="Also print how many there are.")] = False,
    verbose: Verbose = False,
) -> None:
    """Show the tokens of a text."""
    from puna.formats.reader import read_gguf
    from puna.hub import resolve
    from puna.tokenizers import load_tokenizer

    sources = [each for each in (text, prompt, file, STDIN if stdin else None) if each is not None]
    if len(sources) > 1:
        raise InputError("give the text only once: as an argument, or with --prompt, --file or --stdin")
    source = sources[0] if sources else STDIN
    content = read_text(source) if isinstance(source, Path) else source
    with progress_bar() as report:
        tokenizer = load_tokenizer(read_gguf(resolve(model, report)).metadata)
    if tokenizer is None:
        raise InputError("the model's file has no vocabulary, so it cannot tokenize")

    tokens = tokenizer.encode(content, add_bos=not no_bos, add_eos=not no_bos, special=not no_parse_special)
    if ids:
        print(json.dumps(tokens))
    else:
        for token in tokens:
            piece = tokenizer.piece(token, special=True).decode(errors="backslashreplace")
            print(f"{token:6} -> '{printable(piece)}'")
    if show_count:
        print(f"Total number of tokens: {len(tokens)}")
