"""From the arguments of a call to Puna's options."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from puna.errors import InputError
from puna.llama_cpp._calls.constants import LLAMA_DEFAULT_SEED
from puna.llama_cpp.llama_grammar import LlamaGrammar
from puna.options import GenerationOptions

Arguments = Mapping[str, Any]

_SHARES = ("top_p", "min_p", "typical_p", "tfs_z")
_SAME = """temperature top_k repeat_penalty frequency_penalty presence_penalty penalize_nl mirostat_tau
    mirostat_eta logit_bias logprobs max_tokens"""
# Each argument's option.
OPTIONS = {name: name for name in [*_SHARES, *_SAME.split()]} | {
    "temp": "temperature",
    "mirostat_mode": "mirostat",
    "logits_processor": "logits_processors",
}


def passed(names: Arguments) -> dict[str, Any]:
    """A method's arguments, from the `locals()` of its first line."""
    return {name: value for name, value in names.items() if name != "self"}


def options_of(arguments: Arguments, seed: int, last_n: int) -> GenerationOptions:
    """A value beyond a sampler's range turns that sampler off, as it does in llama.cpp."""
    given = {option: arguments[name] for name, option in OPTIONS.items() if arguments.get(name) is not None}
    for name, value in (*given.items(), ("seed", seed)):
        if name in (*_SHARES, "top_k", "max_tokens", "temperature", "seed") and not isinstance(value, Real):
            raise InputError(f"{name} must be a number, not {value!r}")
    given |= {name: min(max(given[name], 0), 1) for name in _SHARES if name in given}
    given["top_k"] = max(given.get("top_k", 40), 0)
    if given.get("max_tokens", 1) <= 0:
        del given["max_tokens"]
    temperature = given.get("temperature", 1)
    if temperature < 0:  # The model's own probabilities.
        given |= {"temperature": 1, "mirostat": 0, "samplers": ["penalties"]}
    elif given.get("mirostat"):  # It takes the place of any temperature but zero.
        given["temperature"] = 1 if temperature else 0
    return GenerationOptions(
        **given,
        **_constraint(arguments.get("grammar"), arguments.get("response_format")),
        stop=[text for text in listed(arguments.get("stop")) if text != ""],
        seed=None if seed in (-1, LLAMA_DEFAULT_SEED) else seed % 2**64,
        repeat_last_n=last_n,
    )


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _constraint(grammar: object, response_format: Any) -> Mapping[str, Any]:
    match response_format or {"type": "text"}:
        case {"type": "json_object", "schema": schema} if schema is not None:
            return {"json_schema": schema}
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return {"json_schema": schema}
        case {"type": "json_object"}:
            return {"json_mode": True}
        case {"type": "text"} if grammar is None:
            return {}
        case {"type": "text"} if isinstance(grammar, LlamaGrammar):
            return grammar._option
        case {"type": "text"}:
            raise InputError(f"grammar must be a LlamaGrammar, not {type(grammar).__name__}")
    raise InputError(f"response_format must be like {{'type': 'json_object'}}, not {response_format!r:.80}")
