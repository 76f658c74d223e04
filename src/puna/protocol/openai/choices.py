"""What chat and text completions have in common: a list of choices, whole or in chunks."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from pydantic import Field

from puna.api import Completion, Logprob
from puna.api.hosting import Replies
from puna.api.results import Update
from puna.errors import InputError
from puna.protocol.endpoint import Event, Json
from puna.protocol.requests import ChoiceCount, GenerationRequest, Shape, Stops
from puna.protocol.timings import timings

MOST_ALTERNATIVES = 20
IMPOSSIBLE = -9999.0  # JSON has no infinity.


class StreamOptions(Shape):
    include_usage: bool = False


class NamedSchema(Shape):
    value: dict[str, Any] | None = Field(default=None, alias="schema")


class ResponseFormat(NamedSchema):
    """llama-server's clients, and the Responses API, put the schema beside the type."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    def options(self) -> Json:
        schema = self.json_schema.value if self.json_schema else self.value
        if self.type == "json_schema" and schema is None:
            raise InputError("a format of the type json_schema needs its schema")
        return (
            {} if self.type == "text" else {"json_mode": True} if schema is None else {"json_schema": schema}
        )


class ChoicesRequest(GenerationRequest):
    n: ChoiceCount = 1
    max_tokens: int | None = None
    n_predict: int | None = None
    stop: Stops = ""
    response_format: ResponseFormat = ResponseFormat()
    stream_options: StreamOptions = StreamOptions()
    timings_per_token: bool = False


def heading(prefix: str, kind: str, model: str) -> Json:
    return {"id": prefix + secrets.token_hex(16), "object": kind, "created": int(time.time()), "model": model}


def whole(head: Json, choices: list[Json], results: Sequence[Completion], n: int) -> Json:
    return head | {
        "choices": choices,
        "usage": _usage(results[::n], results),
        "timings": timings(results[0].usage),
    }


def chunks(
    head: Json, request: ChoicesRequest, replies: Replies, choices_of: Callable[[Update], Iterable[Json]]
) -> Iterator[Event]:
    wants_usage, first_choices = request.stream_options.include_usage, []
    head = head | {"usage": None} if wants_usage else head
    for update in replies.updates():
        for choice in choices_of(update):
            is_timed = request.timings_per_token or choice["finish_reason"]
            yield Event(
                head | {"choices": [choice]} | ({"timings": timings(update.usage)} if is_timed else {})
            )
        if update.completion and update.index % request.n == 0:
            first_choices.append(update.completion)
    if wants_usage:
        yield Event(head | {"choices": [], "usage": _usage(first_choices, replies.finished)})
    yield Event("[DONE]")


def finite(entry: Logprob) -> float | None:
    return entry.logprob and max(IMPOSSIBLE, entry.logprob)


def token_odds(entry: Logprob) -> Json:
    def described(each: Logprob) -> Json:
        return {"id": each.token, "token": each.text, "logprob": finite(each), "bytes": list(each.data)}

    return described(entry) | {"top_logprobs": list(map(described, entry.alternatives))}


def _usage(first_choices: Sequence[Completion], results: Sequence[Completion]) -> Json:
    """A prompt counts once, however many choices it has."""
    prompt = sum(each.usage.prompt_tokens for each in first_choices)
    generated = sum(each.usage.generated_tokens for each in results)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": prompt + generated,
        "prompt_tokens_details": {"cached_tokens": sum(each.usage.cached_tokens for each in first_choices)},
    }
