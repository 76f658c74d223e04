"""`/v1/completions`"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from pydantic import Field, StrictInt

from puna.api import Infill, Logprob
from puna.api.prompts import Prompt
from puna.api.results import Update
from puna.errors import InputError, UnsupportedError
from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint, Json
from puna.protocol.openai.choices import MOST_ALTERNATIVES, ChoicesRequest, chunks, finite, heading, whole
from puna.protocol.requests import Many, raw_defaults, token_limit

Texts = str | Many[StrictInt] | Many[str] | Many[Many[StrictInt]]


class CompletionRequest(ChoicesRequest):
    prompt: Texts
    suffix: str = ""
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=MOST_ALTERNATIVES)
    best_of: int = 1


def listed(texts: Texts) -> Sequence[str | list[int]]:
    """A list of ids is one text."""
    is_one = isinstance(texts, str) or not texts or isinstance(texts[0], int)
    return [texts] if is_one else texts  # type: ignore[list-item, return-value]


def respond(request: CompletionRequest, served: Served, call: Call) -> Answer:
    if request.best_of > request.n:
        raise UnsupportedError("best_of is not supported; ask for n replies with logprobs, and choose")
    options = request.options(
        raw_defaults(served.defaults),
        max_tokens=token_limit(request.max_tokens, request.n_predict),
        stop=request.stop,
        logprobs=request.logprobs,
        prompt_logprobs=request.logprobs if request.echo else None,
        **request.response_format.options(),
    )
    prompts = listed(request.prompt)
    replies = call.generate(served, [_with_suffix(each, request) for each in prompts], options, request.n)
    echoes = [_text_of(each, served) if request.echo else "" for each in prompts]
    writers = [_Writer(echo, request.logprobs is not None) for echo in echoes for _ in range(request.n)]
    head = heading("cmpl-", "text_completion", served.name)
    if request.stream:
        return chunks(head, request, replies, lambda update: writers[update.index].choices(update))
    results = replies.results()
    choices = [
        writer.choice(index, each.text, each.prompt_logprobs or [], each.logprobs or [], each.finish_reason)
        for index, (writer, each) in enumerate(zip(writers, results, strict=True))
    ]
    return whole(head, choices, results, request.n)


def _with_suffix(prompt: str | list[int], request: CompletionRequest) -> Prompt:
    if not request.suffix:
        return prompt
    if request.echo or not isinstance(prompt, str):
        raise InputError("suffix needs a prompt that is text, and cannot be used with echo")
    return Infill(prompt, request.suffix)


def _text_of(prompt: str | list[int], served: Served) -> str:
    return prompt if isinstance(prompt, str) else served.model.detokenize(prompt, special=True)


class _Writer:
    """Words one reply, whole or piece by piece."""

    def __init__(self, echo: str, has_logprobs: bool) -> None:
        self._unsent, self._has_logprobs, self._offset = echo, has_logprobs, 0

    def choices(self, update: Update) -> Iterator[Json]:
        text = "".join(delta.content for delta in update.deltas)
        finish = update.completion.finish_reason if update.completion else None
        if text or self._unsent or update.logprobs or finish:
            yield self.choice(update.index, text, update.prompt_logprobs, update.logprobs, finish)

    def choice(
        self, index: int, text: str, echoed: list[Logprob], drawn: list[Logprob], finish: str | None
    ) -> Json:
        echo, self._unsent = self._unsent, ""
        logprobs = self._logprobs(len(echo), echoed, drawn) if self._has_logprobs else None
        return {"index": index, "text": echo + text, "logprobs": logprobs, "finish_reason": finish}

    def _logprobs(self, echo_length: int, echoed: list[Logprob], drawn: list[Logprob]) -> Json:
        # Counted back from the prompt's end, since BOS and a space before the first word are not in its text.
        lead = sum(len(entry.text) for entry in echoed) - echo_length
        entries = echoed + drawn
        *offsets, self._offset = accumulate((len(each.text) for each in entries), initial=self._offset - lead)
        return {
            "tokens": [entry.text for entry in entries],
            "token_logprobs": list(map(finite, entries)),
            "top_logprobs": list(map(_likeliest, entries)),
            "text_offset": [max(offset, 0) for offset in offsets],
        }


def _likeliest(entry: Logprob) -> Json | None:
    if entry.logprob is None:
        return None
    best: Json = {}
    for each in [*entry.alternatives, entry]:
        best.setdefault(each.text, finite(each))  # Parts of different characters read alike.
    return best


ENDPOINT = Endpoint(CompletionRequest, respond)
