"""Which of a reply's masked places each step of diffusion fills. Places count from the reply's start."""

from array import array
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from puna.jit.compiler import native
from puna.jit.isa import InstructionSet
from puna.kernels.sampling.confidence import noise
from puna.options.diffusion import USUAL_EPSILON, DiffusionOptions
from puna.sampling.unmasking_proposals import MEASURES


class Quota(NamedTuple):
    """A step fills this share of the masks before `end`."""

    share: float | Fraction
    end: int


def by_timesteps(length: int, steps: int, epsilon: float) -> Iterator[Quota]:
    """Dream's. Time falls evenly from 1 to epsilon, and the masks are to dwindle with it."""
    for step in range(steps - 1):
        now, then = (1 - (1 - epsilon) * each / steps for each in (step, step + 1))
        yield Quota(1 - then / now, length)
    yield Quota(1, length)


def by_blocks(length: int, steps: int, block_length: int) -> Iterator[Quota]:
    """LLaDA's. A block gets its part of the steps, or at least one, and they share its places evenly."""
    for start in range(0, length, block_length):
        end = min(start + block_length, length)
        masks, own = end - start, max(steps * end // length - steps * start // length, 1)
        for steps_left in range(own, 0, -1):
            count = -(-masks // steps_left)
            yield Quota(Fraction(count, masks or 1), end)
            masks -= count


class Round(NamedTuple):
    """In this step, `kept` of the `places` keep the tokens that are proposed for them."""

    step: int
    places: list[int]
    kept: int


class Unmasking:
    """It keeps no state, so whatever was interrupted can be asked again."""

    def __init__(
        self, options: DiffusionOptions, length: int, usual_block: int | None, key: int, isa: InstructionSet
    ) -> None:
        self._order, self._temperature = options.diffusion_algorithm, options.diffusion_alg_temp
        self._length, self._key, self._isa = length, key, isa
        steps, epsilon = options.diffusion_steps, options.diffusion_eps
        if block := options.diffusion_block_length or (usual_block if epsilon is None else None):
            self.quotas = list(by_blocks(length, steps, block))
        else:
            self.quotas = list(by_timesteps(length, steps, USUAL_EPSILON if epsilon is None else epsilon))

    def next_round(self, first_step: int, masked: Sequence[int]) -> Round | None:
        """Steps that would fill nothing are passed over, and a blind order asks only for what it keeps."""
        for step in range(first_step, len(self.quotas) if masked else 0):
            share, end = self.quotas[step]
            places = [place for place in masked if place < end]
            kept = int(len(places) * share)
            if self._order == "origin":
                chances, _ = self._noise(step)
                places = [place for place in places if chances[place] < share]
                kept = len(places)
            elif self._order not in MEASURES:
                chances, _ = self._noise(step)
                places = sorted(sorted(places, key=chances.__getitem__)[:kept])
            if kept:
                return Round(step, places, kept)
        return None

    def surest(self, round: Round, confidences: Sequence[float]) -> list[int]:
        """The places that the round fills. Of equals, the earlier wins."""
        scores = dict(zip(round.places, confidences, strict=True))
        if self._temperature:
            # The best few after Gumbel noise are a draw from the softmax without replacement.
            _, gumbels = self._noise(round.step)
            scores = {place: score + self._temperature * gumbels[place] for place, score in scores.items()}
        return sorted(scores, key=scores.__getitem__, reverse=True)[: round.kept]

    def _noise(self, step: int) -> tuple[Sequence[float], Sequence[float]]:
        uniforms, gumbels = (array("d", bytes(8 * self._length)) for _ in range(2))
        addresses = (each.buffer_info()[0] for each in (uniforms, gumbels))
        native(noise, self._isa)(self._key, step * self._length, self._length, *addresses)
        return uniforms, gumbels
