"""A token for one masked place, and how sure the model is of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from puna.jit.isa import InstructionSet
from puna.kernels.sampling import confidence, drawing, layout
from puna.models.diffusion import Masking
from puna.options import GenerationOptions
from puna.options.sampling_lists import bias_pairs
from puna.sampling.logits import Logits
from puna.sampling.sampler import Sampler
from puna.sampling.workspace import Workspace
from puna.tokenizers import Tokenizer

# The other orders choose their places blindly.
MEASURES = {
    "confidence": confidence.probability,
    "margin": confidence.margin,
    "entropy": confidence.negative_entropy,
}


class Proposer(Sampler):
    """It never draws the mask, which would leave its place unfilled."""

    def __init__(
        self,
        options: GenerationOptions,
        masking: Masking,
        vocabulary_size: int,
        isa: InstructionSet,
        tokenizer: Tokenizer | None,
        choice: int = 0,
    ) -> None:
        # Temperature 0 would leave one candidate, and so make every place equally sure.
        is_greedy = "temperature" in options.samplers and options.temperature == options.dynatemp_range == 0
        options = replace(
            options,
            temperature=1.0 if is_greedy else options.temperature,
            logit_bias=[*bias_pairs(options.logit_bias), (masking.token, -math.inf)],
        )
        super().__init__(options, vocabulary_size, isa, tokenizer, choice)
        if is_greedy:
            self._draw = self._encode([drawing.weigh(), confidence.take_best()])
        self._own_measure = None
        if measure := MEASURES.get(options.diffusion_algorithm):
            if masking.judges_after_samplers:
                self._draw += measure().encode(isa)
            else:
                self._own_measure = measure()

    def propose(self, logits: Logits, before: Sequence[int], number: int) -> tuple[int, float]:
        """Draw `number` of the reply. Its confidence means nothing under a blind order."""
        token, sureness = self._sample(logits, before, number, None, _measured)
        if self._own_measure is not None:
            steps = [layout.copy(0), drawing.weigh(), confidence.take(token), self._own_measure]
            _, sureness = self._runner.run(self._encode(steps), logits, number, _measured)
        return token, sureness


def _measured(workspace: Workspace) -> tuple[int, float]:
    return workspace.state.token, workspace.state.confidence
