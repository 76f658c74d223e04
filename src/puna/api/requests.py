"""From a prompt and its options to a request, whichever way the model writes."""

from collections.abc import Iterable
from dataclasses import fields, replace

from puna.api import recipes
from puna.api.loading import Runtime
from puna.api.prompts import Prompt, Prompts
from puna.chat import Reader
from puna.engine.diffusion import Diffusion
from puna.engine.generation import Generation
from puna.errors import InputError
from puna.memory.history import History
from puna.options import GenerationOptions
from puna.options.constraints import ConstraintOptions
from puna.options.diffusion import DiffusionOptions
from puna.sampling.chain import stream_key
from puna.sampling.unmasking import Unmasking
from puna.sampling.unmasking_proposals import Proposer

USUAL_PLACES = 128  # A diffused reply must have a length before it starts.
_DEFAULTS = {each.name: each.default for each in fields(GenerationOptions)}
_ONLY_DIFFUSED = [each.name for each in fields(DiffusionOptions)]
_ONLY_IN_ORDER = [
    *(each.name for each in fields(ConstraintOptions)),
    *("tools", "mirostat", "stopping_criteria", "prompt_logprobs", "context_shift", "grp_attn_n"),
]


def request_for(
    prompt: Prompt,
    options: GenerationOptions,
    prompts: Prompts,
    runtime: Runtime,
    draft: Runtime | None,
    choice: int = 0,
    history: History | None = None,
) -> tuple[Generation, Reader]:
    scales = runtime.adaptation.scales(options.lora_scales)
    if history is not None and options.lora_scales is not None and scales != history.scales:
        raise InputError("a sequence keeps its lora_scales: give these to model.sequence() for a new one")
    if (masking := runtime.traits.masking) is None:
        runtime.traits.require_generation()
        _refuse(options, _ONLY_DIFFUSED, "applies only to a diffusion model, such as Dream or LLaDA")
        turn, recipe = recipes.prepare(prompt, options, prompts, runtime, draft, choice)
        return Generation(turn.tokens, recipe, history or History(scales=scales)), turn.reader

    _refuse(options, _ONLY_IN_ORDER, "needs tokens to be drawn in order, which a diffusion model does not do")
    if options.max_tokens is None:
        options = replace(options, max_tokens=USUAL_PLACES)
    turn, recipe = recipes.prepare(prompt, options, prompts, runtime, None, choice)
    if masking.token in turn.tokens:
        raise InputError("the prompt has the mask token, but only the places after a prompt are filled in")
    options, isa = replace(options, seed=recipe.sampler.seed), runtime.isa
    proposer = Proposer(options, masking, prompts.vocabulary_size, isa, prompts.tokenizer, choice)
    key = stream_key(proposer.seed, choice, "order")
    order = Unmasking(options, recipe.most_tokens, masking.block_length, key, isa)
    diffusion = Diffusion(turn.tokens, recipe, proposer, order, masking, runtime.plan.max_outputs)
    diffusion.history.scales = scales
    return diffusion, turn.reader


def _refuse(options: GenerationOptions, names: Iterable[str], reason: str) -> None:
    for name in names:
        if getattr(options, name) not in (_DEFAULTS[name], ()):
            raise InputError(f"{name} {reason}")
