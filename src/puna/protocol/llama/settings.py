"""A reply's options, in llama-server's words."""

from dataclasses import fields

from puna.options import GenerationOptions
from puna.options.sampling import SamplingOptions
from puna.protocol.endpoint import Json
from puna.protocol.requests import LLAMA_FRESH_SEED

_SAME_NAMES = [*(each.name for each in fields(SamplingOptions) if each.metadata), "n_keep", "stop"]


def settings(options: GenerationOptions) -> Json:
    limit = -1 if options.max_tokens is None else options.max_tokens
    return {name: getattr(options, name) for name in _SAME_NAMES} | {
        "seed": LLAMA_FRESH_SEED if options.seed is None else options.seed,
        "logit_bias": [{"token": token, "bias": bias} for token, bias in dict(options.logit_bias).items()],
        "n_predict": limit,
        "max_tokens": limit,
        "n_probs": options.logprobs or 0,
        "grammar": options.grammar or "",
    }
