"""Mirostat's feedback, which steers the surprise of a reply's tokens towards a target."""

import math

from puna.kernels.sampling.drawing import weigh
from puna.kernels.sampling.mirostat import mirostat_1, mirostat_2
from puna.kernels.sampling.program import Step
from puna.kernels.sampling.selection import cut
from puna.options.sampling import SamplingOptions


class Mirostat:
    def __init__(self, options: SamplingOptions) -> None:
        self._version, self._target, self._rate = options.mirostat, options.mirostat_tau, options.mirostat_eta
        self._limits = [2 * self._target]  # One for each output, so that any can be drawn again.

    def filter(self, output: int) -> list[Step]:
        self._limits += self._limits[-1:] * (output + 1 - len(self._limits))  # Some may not have been drawn.
        limit = self._limits[output]
        return [mirostat_1(limit), cut()] if self._version == 1 else [weigh(), mirostat_2(limit), cut()]

    def observe(self, output: int, logprob: float) -> None:
        excess = -logprob / math.log(2) - self._target
        self._limits[output + 1 :] = [self._limits[output] - self._rate * excess]
