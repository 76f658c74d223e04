"""`puna batch`"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from puna.cli.flags import ModelName, Verbose, chosen, parse_override, with_flags_of
from puna.cli.messages import say
from puna.cli.progress_bar import progress_bar
from puna.errors import InputError
from puna.options import GenerationOptions, LoadOptions

SECONDS_BETWEEN_LINES = 10


@with_flags_of(GenerationOptions, LoadOptions)
def batch(
    name: ModelName,
    source: Annotated[Path, typer.Argument(metavar="IN.jsonl", help="Requests in OpenAI's batch format.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.jsonl", help="Where the rows go.")],
    parallel: Annotated[
        int,
        typer.Option("--parallel", "-np", metavar="N", min=1, max=1024, help="Requests at once, per worker."),
    ] = 16,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Run on Ray Data, in this many processes.")
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The cluster for --workers: auto or HOST:PORT.")
    ] = None,
    model_draft: Annotated[
        str | None,
        typer.Option(
            "--model-draft", "-md", metavar="MODEL", help="A smaller model that guesses ahead.",
            rich_help_panel="Speculation",
        ),
    ] = None,
    override_kv: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=TYPE:VALUE", help="Replace a metadata key.", rich_help_panel="Loading"),
    ] = None,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:  # fmt: skip
    """Answer a file of requests. If it is stopped, the same command goes on."""
    from puna.cluster import Cluster
    from puna.protocol import Listing
    from puna.tools.batch import Job

    if ray_address and not workers:
        raise InputError("--ray-address needs --workers")
    loading = chosen(LoadOptions, keywords) | {"overrides": dict(map(parse_override, override_kv or []))}
    listing = Listing(name, loading=loading, defaults=chosen(GenerationOptions, keywords), draft=model_draft)
    job = Job(listing, source, output, parallel, Cluster(workers, ray_address) if workers else None)
    with ExitStack() as loading_bar, _request_progress(loading_bar.close) as advance:
        tally = job.run(loading_bar.enter_context(progress_bar()), advance)
    succeeded = tally.rows - tally.failed
    counts = f"{succeeded:,} succeeded, {tally.failed:,} failed; this run answered {tally.answered_now:,}"
    say(f"{output}: {counts}")
    if tally.first_failure:
        say(f"{'warning' if succeeded else 'error'}: the first failure is on {tally.first_failure}")
    raise typer.Exit(0 if succeeded else 1)


@contextmanager
def _request_progress(make_room: Callable[[], None]) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = "Answering", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=600)
    last_line = time.monotonic()

    def draw(done: int, total: int) -> None:
        if not bar.task_ids:
            make_room()
            stack.enter_context(bar).add_task("", total=total, completed=done)
        bar.update(bar.task_ids[0], completed=done)

    def log(done: int, total: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{done:,} of {total:,} requests answered")

    with ExitStack() as stack:
        yield draw if sys.stderr.isatty() else log
