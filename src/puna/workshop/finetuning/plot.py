"""A picture of the losses."""

from pathlib import Path

from puna.paths import written_whole
from puna.workshop.finetuning.history import History


def draw_losses(history: History, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="steps done", ylabel="loss per token")
    axes.plot(history.losses, label="training")
    if history.held_out:
        axes.plot(list(history.held_out), list(history.held_out.values()), "o-", label="held out")
    axes.set_ylim(bottom=0)
    axes.legend()
    with written_whole(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower())
