"""Drawing tokens as llama-cpp-python does: its callbacks take arrays, and its penalties spare the prompt."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from puna.grammar import grammar_of
from puna.llama_cpp._calls.handles import ContextHandle
from puna.llama_cpp._llama.arguments import listed
from puna.llama_cpp._llama.callbacks import StoppingCriteriaList
from puna.options import GenerationOptions
from puna.sampling.logits import Logits
from puna.sampling.processors import Mask
from puna.sampling.sampler import Sampler


class ReplySampler(Sampler):
    """Its penalties count only the tokens after `prompt`."""

    def __init__(self, context: ContextHandle, options: GenerationOptions, prompt: list[int]) -> None:
        runtime, self._start = context.model._generating(), len(prompt)
        ids = np.array(prompt, np.intc)
        processors = [partial(_process, each, ids) for each in options.logits_processors]
        options = replace(options, logits_processors=processors) if processors else options
        super().__init__(options, runtime.vocabulary_size, runtime.isa, context.source.prompts.tokenizer)

    def sample(self, logits: Logits, tokens: Sequence[int], output: int, allowed: Mask | None = None) -> int:
        return super().sample(logits, tokens[self._start :], output, allowed)


class Draws:
    """For a program that runs the steps itself. The grammar and Mirostat go on from one draw to the next."""

    def __init__(self, context: ContextHandle, options: GenerationOptions, prompt: list[int]) -> None:
        self._sampler, grammar = ReplySampler(context, options, prompt), grammar_of(options)
        self._constraint = context.source.prompts.masks.start(grammar) if grammar else None

    def draw(self, logits: Logits, tokens: list[int]) -> int:
        constraint = self._constraint
        token = self._sampler.sample(logits, tokens, len(tokens), constraint.mask() if constraint else None)
        if constraint:
            constraint.accept(token)
        return token


def is_met(criteria: Any, tokens: list[int], logits: Logits) -> bool:
    """They are asked before each token is drawn."""
    criterion = criteria if callable(criteria) else StoppingCriteriaList(listed(criteria))
    return criteria is not None and bool(criterion(np.array(tokens, np.intc), logits.copy()))


def _process(processor: Any, prompt: Any, reply: list[int], logits: Logits) -> Any:
    return processor(np.concatenate([prompt, np.array(reply, np.intc)]), logits)
