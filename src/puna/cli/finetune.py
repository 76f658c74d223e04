"""`puna finetune`"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from puna.cli.flags import ModelName, Verbose, chosen, with_flags_of
from puna.cli.messages import format_size, say
from puna.cli.progress_bar import progress_bar
from puna.options.training import TrainingOptions

if TYPE_CHECKING:
    from puna.workshop.finetuning import Step

SECONDS_BETWEEN_LINES = 10


@with_flags_of(TrainingOptions)
def finetune(
    name: ModelName,
    data: Annotated[
        Path, typer.Option("--data", "--file", "-f", metavar="FILE", help="Chat JSONL, or plain text.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The GGUF file to write.")],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the losses, as PNG, SVG or PDF.")
    ] = None,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Train an adapter or a model on examples. If it is stopped, the same command goes on."""
    from puna.workshop import finetuning

    options = chosen(TrainingOptions, keywords)
    with progress_bar() as report:
        history = finetuning.finetune(
            name, data, output, plot=plot, progress=report, on_step=_step_teller(), **options
        )
    if losses := list(history.held_out.values()):
        say(f"The held-out loss went from {losses[0]:.4f} to {losses[-1]:.4f}")
    say(f"Wrote {output} ({format_size(output.stat().st_size)})")


def _step_teller() -> Callable[["Step"], None]:
    last_line = -float("inf")

    def tell(step: "Step") -> None:
        nonlocal last_line
        held_out = "" if step.held_out_loss is None else f", held out {step.held_out_loss:.4f}"
        if held_out or step.number == step.total or time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"Step {step.number:,} of {step.total:,}: loss {step.loss:.4f}{held_out}")

    return tell
