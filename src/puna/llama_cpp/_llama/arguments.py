"""From the arguments of a call to Puna's options."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from puna.errors import InputError
from puna.llama_cpp._calls.constants import LLAMA_DEFAULT_SEED
from puna.llama_cpp.llama_grammar import LlamaGrammar
from puna.options import GenerationOptions

Arguments = Mapping[str, Any]

# In llama.cpp, a value beyond an option's range means that range's end, or no value.
_RANGES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["top_p", "min_p", "typical_p", "tfs_z"], lambda share: min(max(share, 0), 1)),
    "top_k": lambda count: int(count) if 0 < count < math.inf else 0,
    "max_tokens": lambda count: math.ceil(count) if 0 < count < math.inf else None,
    "seed": lambda seed: None if seed % 2**32 == LLAMA_DEFAULT_SEED else seed % 2**32,
    "temperature": float,
    "logprobs": int,
}
_AS_THEY_ARE = (
    "repeat_penalty frequency_penalty presence_penalty penalize_nl mirostat_tau mirostat_eta logit_bias"
)
# Each argument's option.
OPTIONS = {name: name for name in [*_RANGES, *_AS_THEY_ARE.split()]} | {
    "temp": "temperature",
    "mirostat_mode": "mirostat",
    "logits_processor": "logits_processors",
}


def passed(names: Arguments) -> dict[str, Any]:
    """A method's arguments, from the `locals()` of its first line."""
    return {name: value for name, value in names.items() if name != "self"}


def options_of(arguments: Arguments, seed: int, last_n: int) -> GenerationOptions:
    given = {option: arguments[name] for name, option in OPTIONS.items() if arguments.get(name) is not None}
    given = _within_range(given | {"seed": seed})
    return GenerationOptions(
        **given | _temperature(given.get("temperature", 1), given.get("mirostat", 0)),
        **_constraint(arguments.get("grammar"), arguments.get("response_format")),
        stop=[text for text in listed(arguments.get("stop")) if text != ""],
        prompt_logprobs=given.get("logprobs") if arguments.get("echo") else None,
        repeat_last_n=last_n,
    )


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _within_range(given: dict[str, Any]) -> dict[str, Any]:
    for name in given.keys() & _RANGES:
        if not isinstance(given[name], Real):
            raise InputError(f"{name} must be a number, not {given[name]!r}")
    return given | {name: _RANGES[name](given[name]) for name in given.keys() & _RANGES}


def _temperature(temperature: float, mirostat: int) -> dict[str, Any]:
    """Only above zero do the filters apply, or Mirostat in its place. Below, the model's own odds do."""
    if temperature <= 0:
        return {"temperature": int(temperature < 0), "mirostat": 0, "samplers": ["penalties", "temperature"]}
    return {"temperature": 1} if mirostat else {}


def _constraint(grammar: object, response_format: Any) -> Mapping[str, Any]:
    match response_format or {"type": "text"}:
        case {"type": "json_object", "schema": schema} if schema:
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
