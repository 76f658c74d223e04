"""Running a program of sampling steps, in memory that all samplers share."""

from array import array
from collections.abc import Callable
from ctypes import addressof, c_float
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from puna.jit.compiler import native
from puna.jit.isa import InstructionSet
from puna.jit.types import LANES
from puna.kernels.sampling.candidates import ARRAYS, PADDING, State
from puna.kernels.sampling.program import run

Logits = NDArray[np.float32]
Result = TypeVar("Result")


class Workspace:
    """Only the pages that a program touches take memory."""

    def __init__(self, vocabulary: int) -> None:
        self._arrays = np.empty((len(ARRAYS), (vocabulary // LANES + 1) * LANES + PADDING), np.float32)
        addresses = {name: row.ctypes.data for name, row in zip(ARRAYS, self._arrays, strict=True)}
        self.state = State(vocabulary=vocabulary, **addresses)

    def candidates(self) -> list[tuple[int, float]]:
        """The ids and logits that the program left, in their order."""
        logits, ids = self._arrays[:2, : self.state.count]
        places = np.flatnonzero(logits > -np.inf)
        tokens = places if self.state.dense else ids.view(np.int32)[places]
        return list(zip(tokens.tolist(), logits[places].tolist(), strict=True))

    def row(self) -> Logits:
        """The same as a whole row, in which the other tokens have -inf."""
        logits, ids = self._arrays[:2, : self.state.count]
        places, row = np.flatnonzero(logits > -np.inf), np.full(self.state.vocabulary, -np.inf, np.float32)
        row[places if self.state.dense else ids.view(np.int32)[places]] = logits[places]
        return row


class Runner:
    """It calls nothing of NumPy's, since after a step has emptied the CPU's caches each such call costs
    as much as a whole program. It has a workspace for each caller that has been in it at one time.
    """

    def __init__(self, vocabulary: int, isa: InstructionSet) -> None:
        self._vocabulary, self._row, self._run = vocabulary, c_float * vocabulary, native(run, isa)
        self._idle: list[Workspace] = []

    def run(self, program: bytes, logits: Logits, output: int, read: Callable[[Workspace], Result]) -> Result:
        row = self._row.from_buffer(logits.data)  # It refuses one that is short or not contiguous.
        steps = array("b", program)  # A copy, since DRY works in its own settings.
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self._vocabulary)
        self._run(addressof(workspace.state), *steps.buffer_info(), addressof(row), output)
        result = read(workspace)
        self._idle.append(workspace)
        return result


shared_runner = lru_cache(maxsize=4)(Runner)
