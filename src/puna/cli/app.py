"""The `puna` program: its commands, and how it ends when one of them fails."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from puna.cli import (
    batch,
    bench,
    control_vector,
    convert,
    embed,
    finetune,
    imatrix,
    inspect,
    lora,
    models,
    perplexity,
    quantize,
    run,
    serve,
    tokenize,
)
from puna.cli.flags import CommandWithHeadings, Verbose
from puna.cli.idle_flags import CommandWithIdleFlags
from puna.cli.messages import say, show_warnings
from puna.errors import PunaError

logger = logging.getLogger(__name__)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Plain help appears in half the time.
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=CommandWithHeadings)(run.run)
app.command(cls=CommandWithIdleFlags)(serve.serve)
app.command(cls=CommandWithHeadings)(batch.batch)
app.command(cls=CommandWithHeadings)(embed.embed)
app.command()(convert.convert)
app.command(cls=CommandWithHeadings)(quantize.quantize)
app.command(cls=CommandWithHeadings)(imatrix.imatrix)
app.command(cls=CommandWithHeadings)(perplexity.perplexity)
app.command(cls=CommandWithHeadings)(finetune.finetune)
app.command()(control_vector.control_vector)
app.command()(inspect.inspect)
app.command()(tokenize.tokenize)
app.command(cls=CommandWithHeadings)(bench.bench)
app.add_typer(lora.app, name="lora")
app.add_typer(models.app, name="models")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"puna {version('puna')}")
        raise typer.Exit


@app.callback()
def puna(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Run GGUF language models on kernels that Python generates for your CPU."""


def main() -> None:
    if not isinstance(sys.stdout, io.TextIOWrapper):
        sys.exit("error: stdout is closed")
    sys.stdout.reconfigure(errors="replace")
    show_warnings()
    try:
        try:
            app(prog_name="puna")
        finally:
            sys.stdout.flush()  # Here, a failure can still be told. At exit it would be a traceback.
    except KeyboardInterrupt:
        sys.exit(130)
    except (PunaError, OSError, MemoryError) as error:
        logger.debug("the error in full:", exc_info=True)
        if not isinstance(error, BrokenPipeError):
            say(f"error: {_describe(error)}")
        # What could not be written is still in the buffer, and Python would try again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else str(error)
