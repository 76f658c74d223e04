"""The fields that requests of several kinds share."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from puna.api.prompts import CHAT_ONLY
from puna.errors import UnsupportedError
from puna.options import GenerationOptions
from puna.options.diffusion import DiffusionOptions
from puna.options.sampling import SamplingOptions
from puna.protocol.call import MOST_REPLIES

MOST_STOPS, LONGEST_STOP = 256, 1024
LLAMA_FRESH_SEED = 2**32 - 1

Item = TypeVar("Item")
# Checked only up to its first fault, since a list of millions of faults would stall the whole server.
Many = Annotated[list[Item], Field(fail_fast=True)]
Stop = Annotated[str, Field(max_length=LONGEST_STOP)]
Stops = Stop | Annotated[list[Stop], Field(max_length=MOST_STOPS)]
ChoiceCount = Annotated[int, Field(ge=1, le=MOST_REPLIES)]

# These pass straight to the options, which check them. No other option can be set from outside.
_PASSED = {each.name for each in fields(SamplingOptions) + fields(DiffusionOptions) if each.metadata} | {
    "n_keep"
}
_CONSTRAINTS = {"grammar": None, "json_schema": None, "json_mode": False, "regex": None, "choices": None}


def _describe_passed(schema: dict[str, Any]) -> None:
    kinds = {int: "integer", float: "number", bool: "boolean"}
    for each in fields(GenerationOptions):
        if each.name in _PASSED:
            kind = {"type": kinds[each.metadata["kind"]]} if each.metadata["kind"] in kinds else {}
            schema["properties"].setdefault(each.name, {"description": each.metadata["help"], **kind})


class Shape(BaseModel):
    """Clients send null for what they leave out, and many fields that only other servers know."""

    model_config = ConfigDict(extra="allow")

    # Each would change the result, so it must not be ignored. The values say what to do instead.
    unsupported: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name, advice in cls.unsupported.items():
            if given.get(name):
                raise UnsupportedError(f"{name} is not supported; {advice}")
        return {name: value for name, value in given.items() if value is not None}


class Request(Shape):
    model: str = ""


class AdapterChoice(BaseModel):
    """A path, as in the entries of /lora-adapters, is ignored. No request names a file."""

    id: int
    scale: float = 0.0


class GenerationRequest(Request):
    model_config = ConfigDict(json_schema_extra=_describe_passed)
    unsupported: ClassVar[Mapping[str, str]] = {
        "grammar_lazy": "use tools, or a grammar for the whole reply",
    }

    stream: bool = False
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    grammar: str = ""
    json_schema: dict[str, Any] | None = None
    lora: Many[AdapterChoice] = Field(default_factory=list)

    def options(self, defaults: Mapping[str, Any], **own: Any) -> dict[str, Any]:
        """For generating. `own` are from the fields of one protocol, with None for what was left out."""
        given = {name: _plain(value) for name, value in (self.model_extra or {}).items() if name in _PASSED}
        seed = None if self.seed in (None, -1, LLAMA_FRESH_SEED) else (self.seed or 0) % 2**64
        given |= _present(seed=seed, grammar=self.grammar or None, json_schema=self.json_schema)
        given |= _present(lora_scales={each.id: each.scale for each in self.lora} or None, **own)
        merged = {**defaults, **(_CONSTRAINTS if given.keys() & _CONSTRAINTS else {}), **given}
        # These add to the server's own, which may be what makes its model work.
        merged["stop"] = [*defaults.get("stop", ()), *_stop_strings(given.get("stop", []))]
        if variables := given.get("chat_template_kwargs"):
            merged["chat_template_kwargs"] = {**defaults.get("chat_template_kwargs", {}), **variables}
        return merged


def token_limit(*given: int | None) -> int | None:
    """The first that is set. llama-server's clients send -1 for none."""
    return next((limit for limit in given if limit not in (None, -1)), None)


def raw_defaults(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those that apply to a prompt which is no conversation."""
    return {name: value for name, value in defaults.items() if name not in CHAT_ONLY}


def _plain(value: Any) -> Any:
    """JSON has one kind of number, so some clients write 40 as 40.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _stop_strings(given: str | list[str]) -> list[str]:
    return [text for text in ([given] if isinstance(given, str) else given) if text]
