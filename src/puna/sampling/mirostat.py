"""Mirostat's feedback, which steers the surprise of a reply's tokens towards a target."""

import math

from puna.kernels.sampling import mirostat
from puna.kernels.sampling.program import Step
from puna.options.sampling import SamplingOptions


class Mirostat:
    def __init__(self, options: SamplingOptions) -> None:
        self._filter = mirostat.mirostat_1 if options.mirostat == 1 else mirostat.mirostat_2
        self._target, self._rate = options.mirostat_tau, options.mirostat_eta
        self._limits = [2 * self._target]  # One for each output, so that any can be drawn again.

    def filter(self, output: int) -> Step:
        self._limits += self._limits[-1:] * (output + 1 - len(self._limits))  # Some may not have been drawn.
        return self._filter(self._limits[output])

    def observe(self, output: int, logprob: float) -> None:
        excess = -logprob / math.log(2) - self._target
        self._limits[output + 1 :] = [self._limits[output] - self._rate * excess]
