"""The samplers that end a chain, by selecting a token."""

import math

import numpy as np

from puna.errors import InputError
from puna.kernels.sampling import drawing
from puna.kernels.sampling.candidates import NO_TOKEN
from puna.kernels.sampling.mirostat import mirostat_1, mirostat_2
from puna.kernels.sampling.program import Step
from puna.kernels.sampling.selection import cut
from puna.llama_cpp._calls.samplers import Row, Sampler
from puna.options.sampling import SamplingOptions
from puna.sampling.chain import stream_key
from puna.sampling.workspace import Workspace

_NOTHING_LEFT = "no token is left to select, or a logit is NaN"


class Greedy(Sampler):
    def apply(self, row: Row) -> None:
        row.selected = int(row.logits.argmax())
        if not row.logits[row.selected] > -np.inf:
            raise InputError(_NOTHING_LEFT)


class Draw(Sampler):
    def apply(self, row: Row) -> None:
        self._draw(row, [])

    def _draw(self, row: Row, before: list[Step]) -> float:
        """The drawn token's surprise in bits, among those that the steps leave."""
        steps = [
            *before,
            drawing.weigh(),
            drawing.draw(stream_key(self.seed, 0, "token")),
            drawing.take_log_total(),
        ]
        token, surprise = self._run(steps, row, _drawn)
        if token == NO_TOKEN:
            raise InputError(_NOTHING_LEFT)
        row.selected = token
        return surprise


class Mirostat(Draw):
    def __init__(self, version: int, tau: float, eta: float, *, size: int | None = None, seed: int) -> None:
        self._options = SamplingOptions(mirostat=version, mirostat_tau=tau, mirostat_eta=eta)
        super().__init__("mirostat" if version == 1 else "mirostat-v2", size=size, seed=seed)

    def apply(self, row: Row) -> None:
        options = self._options
        limiting = [mirostat_1(self.mu)] if options.mirostat == 1 else [drawing.weigh(), mirostat_2(self.mu)]
        self.mu -= options.mirostat_eta * (self._draw(row, [*limiting, cut()]) - options.mirostat_tau)

    def reset(self) -> None:
        super().reset()
        self.mu: float = 2 * self._options.mirostat_tau


def _drawn(workspace: Workspace) -> tuple[int, float]:
    state = workspace.state
    return state.token, (state.highest + state.log_total - state.logit) / math.log(2)
