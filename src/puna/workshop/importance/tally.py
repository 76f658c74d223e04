"""Sums of squared activations, kept by kernels that run within the model's own plan."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from puna.backends.cpu.inputs import Inputs
from puna.backends.cpu.lowering import Lowering
from puna.backends.cpu.schedule import Buffer, Tasks
from puna.errors import ModelFileError
from puna.formats.importance import Sums
from puna.graph import ops
from puna.graph.tensor import Tensor, in_order
from puna.jit.types import LANES
from puna.kernels.measuring import add_squares
from puna.kernels.tasks import rounded_up
from puna.workshop.measuring.subject import Subject

OUTPUT_MATRICES = ("output.weight", "token_embd.weight")


class Feed(NamedTuple):
    """What a product reads. Matrices that read the same, as queries, keys and values do, share their sums."""

    x: Tensor
    routing: Tensor | None

    @property
    def route(self) -> ops.Route | None:
        return self.routing.op if self.routing and isinstance(self.routing.op, ops.Route) else None


class Tally:
    def __init__(self, subject: Subject, with_output: bool) -> None:
        self._file = subject.file
        self._feeds = {
            name: feeds
            for name, feeds in _feeds_by_weight(subject).items()
            if name.startswith("blk.") or (with_output and name in OUTPUT_MATRICES)
        }
        self._rows = {
            feed: np.zeros((feed.route.experts if feed.route else 1, rounded_up(feed.x.width, LANES) + 1))
            for feeds in self._feeds.values()
            for feed in feeds
        }

    def observe(self, lowering: Lowering, inputs: Inputs) -> None:
        for feed, rows in self._rows.items():
            x, routing = feed
            lowering.schedule.add(
                add_squares(x.width, feed.route, x.rows.repeat),
                Tasks(repeat=-(-x.width // LANES)),
                Buffer(rows.nbytes, lasting=True, address=rows.ctypes.data),
                lowering.floats(x),
                inputs.count(x.rows.kind),
                lowering.floats(routing) if routing else 0,
            )

    def sums(self) -> dict[str, Sums]:
        """Of all steps so far."""
        found = {}
        for name, feeds in self._feeds.items():
            squares = np.hstack([self._rows[feed][:, : feed.x.width] for feed in feeds])
            if not (squares <= np.finfo(np.float32).max).all():
                raise ModelFileError(f"{self._file.path}: the activations that reach {name} are not finite")
            found[name] = Sums(squares, self._rows[feeds[0]][:, -1:].copy())
        return found


def _feeds_by_weight(subject: Subject) -> dict[str, list[Feed]]:
    """A stack of matrices, one for each head, may have a feed for each."""
    offsets = defaultdict[str, dict[Feed, int]](dict)
    for tensor in in_order(*subject.network.results.values()):
        if isinstance(tensor.op, ops.MatMul) and (weight := tensor.op.weight).name in subject.file.tensors:
            x = tensor.inputs[0]
            # Taken before rows are chosen for logits, the output's feed needs no product with the vocabulary.
            x = x.inputs[0] if x.op == ops.Select("outputs") else x
            offsets[weight.name][Feed(x, tensor.rows.routing)] = weight.data.ctypes.data
    found = {name: sorted(feeds, key=feeds.__getitem__) for name, feeds in offsets.items()}
    return {name: feeds for name, feeds in found.items() if _covers(feeds, subject.file.tensors[name].shape)}


def _covers(feeds: list[Feed], shape: tuple[int, ...]) -> bool:
    """They do not where a model runs a stored matrix transposed."""
    columns = sum(feed.x.width * (feed.route.experts if feed.route else 1) for feed in feeds)
    return columns == math.prod(shape[:-2]) * shape[-1]
