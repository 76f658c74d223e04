"""Watching a diffused reply fill in."""

from collections.abc import Callable, Iterator

from puna.api.results import Canvas
from puna.engine.diffusion import Diffusion
from puna.engine.engine import Engine

MASKED = "░".encode()


def canvases_of(request: Diffusion, engine: Engine, piece: Callable[[int], bytes]) -> Iterator[Canvas]:
    """None is missed, even if other threads run the steps."""
    tokens: list[int | None] = [None] * request.recipe.most_tokens
    ends, step, shown = request.recipe.end_tokens, -1, 0
    while True:
        data = b"".join(MASKED if each is None else b"" if each in ends else piece(each) for each in tokens)
        yield Canvas(
            step=step + 1, steps=request.steps, tokens=tokens.copy(), text=data.decode(errors="replace")
        )
        engine.run_until(lambda: request.done or len(request.filled) > shown)  # noqa: B023
        if len(request.filled) == shown:
            break
        step, shown = list(request.filled)[shown], shown + 1
        tokens = [request.filled[step].get(place, each) for place, each in enumerate(tokens)]
    if request.error is not None:
        raise request.error
