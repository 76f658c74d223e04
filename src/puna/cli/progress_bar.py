"""A progress bar on stderr, for a terminal and for work long enough to need one."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from puna.progress import Progress, Reporter, Stage, silent

if TYPE_CHECKING:
    import rich.progress

PATIENCE_SECONDS = 0.5
_LABELS = {
    "download": "Downloading",
    "convert": "Converting",
    "quantize": "Quantizing",
    "merge": "Merging",
    "load": "Loading",
    "measure": "Measuring",
    "train": "Training",
}
_IN_BYTES = ("download", "convert", "quantize", "merge", "load")


@contextmanager
def progress_bar() -> Iterator[Reporter]:
    began = time.monotonic()
    bar: rich.progress.Progress | None = None
    stage: Stage | None = None

    def report(progress: Progress) -> None:
        nonlocal bar, stage
        if bar is None:
            if progress.stage == "load" and time.monotonic() - began < PATIENCE_SECONDS:
                return
            bar = stack.enter_context(_new_bar())
            bar.add_task(_LABELS[progress.stage], total=progress.total)
        task = bar.task_ids[0]
        if progress.stage != stage:
            stage = progress.stage
            bar.columns = _columns(stage)
            bar.reset(task, description=_LABELS[stage], total=progress.total)
        bar.update(task, completed=progress.done, total=progress.total)

    with ExitStack() as stack:
        yield report if sys.stderr.isatty() else silent


def _new_bar() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)


def _columns(stage: Stage) -> "tuple[str | rich.progress.ProgressColumn, ...]":
    from rich import progress

    in_bytes = progress.DownloadColumn(), progress.TransferSpeedColumn()
    amounts = in_bytes if stage in _IN_BYTES else [progress.MofNCompleteColumn()]
    return "{task.description}", progress.BarColumn(), *amounts, progress.TimeRemainingColumn()
