"""Show a diffused reply as it fills in."""

from rich.console import Console
from rich.live import Live
from rich.text import Text

from puna.api import Stream
from puna.cli.messages import printable


def show_filling(stream: Stream) -> None:
    """On stderr, if that is a terminal. The picture is gone when this returns."""
    console = Console(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        for canvas in stream.canvases():
            heading = f"step {canvas.step} of {canvas.steps}\n", "dim"
            live.update(Text.assemble(heading, printable(canvas.text, keep="\n\t")), refresh=True)
