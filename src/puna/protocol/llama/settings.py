"""A reply's options, in llama-server's words."""

from dataclasses import fields

from puna.options import GenerationOptions
from puna.options.sampling import SamplingOptions
from puna.protocol.endpoint import Json
from puna.protocol.requests import LLAMA_FRESH_SEED

# A bias or a grammar can take megabytes, which each of a request's replies would repeat.
_SAMPLING = [each.name for each in fields(SamplingOptions) if each.metadata and each.name != "logit_bias"]


def settings(options: GenerationOptions) -> Json:
    limit = -1 if options.max_tokens is None else options.max_tokens
    return {name: getattr(options, name) for name in [*_SAMPLING, "n_keep", "stop"]} | {
        "seed": LLAMA_FRESH_SEED if options.seed is None else options.seed,
        "n_predict": limit,
        "max_tokens": limit,
        "n_probs": options.logprobs or 0,
    }
