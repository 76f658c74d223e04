"""Steps that a program drives itself, as llama.cpp's callers do. This is for Puna's adapters alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from puna.api.sequence import Sequence, checked_positions
from puna.engine.feeding import Feeding
from puna.errors import InputError


@dataclass(frozen=True)
class Feed:
    """Tokens, or vectors in place of their embeddings, to follow those that a sequence has."""

    sequence: Sequence
    inputs: Iterable[int] | NDArray[np.float32]  # A matrix is vectors, which the sequence lists as token 0.
    keep: int | None = None  # Only so many of the sequence's tokens stay before them.
    positions: list[int] | None = None  # By default, each is one more than the last.
    logits: int = 0  # So many of the sequence's last tokens report their logits,
    states: int = 0  # and so many their final hidden states.


class Fed(NamedTuple):
    logits: NDArray[np.float32]
    states: NDArray[np.float32]


def feed(*feeds: Feed) -> list[Fed]:
    """Run feeds for different sequences of one model, in the same steps. If one is refused, none runs."""
    requests = [_request(each) for each in feeds]
    engine = feeds[0].sequence._model._running().engine
    try:
        for each, request in zip(feeds, requests, strict=True):
            each.sequence._claim(request)
        for request in requests:
            engine.submit(request)
        for request in requests:
            engine.finish(request)
    finally:
        for request in requests:
            request.done = True
    return [
        Fed(request.logits, request.rows[len(request.rows) - each.states :])
        for each, request in zip(feeds, requests, strict=True)
    ]


def _request(given: Feed) -> Feeding:
    model, inputs, vectors = given.sequence._model, given.inputs, None
    runtime = model._running()
    width = runtime.traits.widths["states"]
    if isinstance(inputs, np.ndarray) and inputs.ndim == 2:
        if inputs.shape[1] != width or not np.isfinite(inputs).all():
            raise InputError(f"an input vector must be {width} finite numbers")
        if not runtime.keeps_every_token:
            raise InputError("input vectors need a model that is not recurrent, and swa_full")
        vectors, inputs = inputs.astype(np.float32), [0] * len(inputs)
    new = model._prompts.encode(list(inputs))
    tokens = runtime.within_context(given.sequence._settled().tokens[: given.keep] + new, room=0)
    if given.positions is not None and len(given.positions) != len(new):
        raise InputError(f"{len(new)} tokens cannot take {len(given.positions)} positions")
    if not (0 <= given.logits <= len(tokens) and 0 <= given.states <= len(tokens)):
        raise InputError(f"only the sequence's {len(tokens)} tokens can report results")
    return Feeding(
        given.sequence._history,
        tokens,
        np.empty((given.logits, runtime.vocabulary_size), np.float32),
        width,
        given.states and max(given.states, given.logits),
        checked_positions(given.positions or []),
        vectors,
    )
