"""`/completion`"""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from pydantic import AliasChoices, Field

from puna.api.hosting import Replies
from puna.api.prompts import Prompt
from puna.errors import CancelledError, UnsupportedError
from puna.protocol.call import MOST_REPLIES, Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint, Event, Json
from puna.protocol.llama.failures import llama_error
from puna.protocol.llama.infill_sampler import with_infill_sampler
from puna.protocol.llama.line_limits import LineLimits
from puna.protocol.llama.prompts import Prompts, listed, tokens_of
from puna.protocol.llama.settings import settings
from puna.protocol.llama.text import spelled
from puna.protocol.llama.writer import Writer
from puna.protocol.requests import ChoiceCount, GenerationRequest, Stops, raw_defaults, token_limit

MOST_PROBS, MOST_FIELDS, DEEPEST_INDENT = 100, 64, 4096


class ReplyRequest(GenerationRequest):
    """All but the prompt."""

    unsupported: ClassVar[Mapping[str, str]] = {
        **GenerationRequest.unsupported,
        "image_data": "Puna reads only text",
        "n_discard": "a context shift always forgets half",
        "preserved_tokens": "start the server with --special",
        "reasoning_budget_start_tag": "use n_predict",
    }

    n_predict: int | None = Field(
        None, ge=-1, validation_alias=AliasChoices("n_predict", "max_completion_tokens", "max_tokens")
    )
    n_cmpl: ChoiceCount = Field(1, validation_alias=AliasChoices("n_cmpl", "n"))
    n_probs: int = Field(0, ge=0, le=MOST_PROBS, validation_alias=AliasChoices("n_probs", "logprobs"))
    post_sampling_probs: bool = False
    stop: Stops = ""
    n_indent: int = Field(0, ge=0, le=DEEPEST_INDENT)
    t_max_predict_ms: int = 0
    return_tokens: bool = False
    timings_per_token: bool = False
    response_fields: list[str] = Field([], max_length=MOST_FIELDS)

    def reply_options(self, served: Served) -> Json:
        if self.n_probs and self.post_sampling_probs:
            raise UnsupportedError("post_sampling_probs is not supported; n_probs gives the model's own")
        options = self.options(
            raw_defaults(served.defaults),
            # The engine skips a prompt that has no reply, and such a request is meant to fill the cache.
            max_tokens=1 if self.n_predict == 0 else token_limit(self.n_predict),
            stop=self.stop,
            logprobs=self.n_probs or None,
        )
        return with_infill_sampler(options, served)


class NativeCompletionRequest(ReplyRequest):
    prompt: Prompts


def respond(request: NativeCompletionRequest, served: Served, call: Call) -> Answer:
    prompts = [tokens_of(each, served, add_bos=True) for each in listed(request.prompt, MOST_REPLIES)]
    return complete(request, prompts, served, call)


def complete(
    request: ReplyRequest, prompts: Sequence[Prompt], served: Served, call: Call, *, was_cut: bool = False
) -> Answer:
    replies = call.generate(served, prompts, request.reply_options(served), request.n_cmpl)
    parts = _parts(request, replies, served, call, was_cut)
    if request.stream:
        return (Event(_chosen_fields(each, request) if each["stop"] else each) for each in parts)
    results = [_chosen_fields(each, request) for each in sorted(parts, key=lambda each: each["index"])]
    return results if len(results) > 1 else results[0]


def _parts(
    request: ReplyRequest, replies: Replies, served: Served, call: Call, was_cut: bool
) -> Iterator[Json]:
    """The chunks of a stream, or else only each reply's result."""
    is_mute = request.n_predict == 0
    used = settings(replies.options) | {"stream": request.stream}
    used |= {"n_predict": 0, "max_tokens": 0} if is_mute else {}
    writers = [
        Writer(LineLimits(request.n_indent, request.t_max_predict_ms), is_mute) for _ in replies.prompts
    ]
    for update in replies.updates():
        if call.is_cancelled():
            raise CancelledError("the request was cancelled")
        writer = writers[update.index]
        chunk = writer.chunk(update, is_timed=request.timings_per_token)
        if writer.limits.reached:
            replies.cancel_one(update.index)
        if request.stream and (chunk["tokens"] or chunk["content"]):
            yield chunk
        if (completion := update.completion) is not None:
            prompt = replies.prompts[update.index]
            fills_context = len(prompt) + len(completion.tokens) >= served.model.context
            yield writer.result(update.index, completion) | {
                **({"content": "", "tokens": []} if request.stream else writer.whole(request.return_tokens)),
                "model": served.name,
                "prompt": spelled(prompt, served) if served.prompts.tokenizer else "",
                "truncated": was_cut or fills_context,
                "generation_settings": used,
            }


def _chosen_fields(result: Json, request: ReplyRequest) -> Json:
    """One that is inside another goes by its path, such as `timings/prompt_n`."""
    if not request.response_fields:
        return result
    inner = {
        f"{outer}/{name}": value
        for outer in ("timings", "generation_settings")
        for name, value in result[outer].items()
    }
    return {name: value for name, value in (result | inner).items() if name in request.response_fields}


ENDPOINT = Endpoint(NativeCompletionRequest, respond, error=llama_error)
