"""`/v1/chat/completions`"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import Field

from puna.api import Completion, Delta, Logprob
from puna.api.results import Update
from puna.errors import InputError
from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint, Json
from puna.protocol.openai.choices import MOST_ALTERNATIVES, ChoicesRequest, chunks, heading, token_odds, whole
from puna.protocol.requests import Many, Shape, token_limit


class Message(Shape):
    role: str
    content: str | Many[dict[str, Any]] | None = None


class ChatRequest(ChoicesRequest):
    unsupported: ClassVar[Mapping[str, str]] = {
        **ChoicesRequest.unsupported,
        "functions": "use tools",
        "audio": "replies are text",
    }

    messages: Many[Message] = Field(min_length=1)
    max_completion_tokens: int | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MOST_ALTERNATIVES)
    tools: Many[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: str | None = None
    reasoning_format: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    continue_final_message: bool | None = None

    def conversation(self) -> list[Json]:
        """Few templates know the newer name of the system's role."""
        return [
            message.model_dump() | ({"role": "system"} if message.role == "developer" else {})
            for message in self.messages
        ]

    def chat_options(self, served: Served) -> Json:
        if self.top_logprobs and not self.logprobs:
            raise InputError("top_logprobs needs logprobs to be true")
        return self.options(
            served.defaults,
            max_tokens=token_limit(self.max_completion_tokens, self.max_tokens, self.n_predict),
            stop=self.stop,
            logprobs=self.top_logprobs if self.logprobs else None,
            tools=self.tools and list(map(_loose_unless_strict, self.tools)),
            tool_choice=self.tool_choice,
            parallel_tool_calls=self.parallel_tool_calls,
            reasoning_format=self.reasoning_format,
            chat_template_kwargs=self.chat_template_kwargs,
            continue_final_message=self.continue_final_message,
            **effort_options(self.reasoning_effort),
            **self.response_format.options(),
        )


def _loose_unless_strict(tool: Json) -> Json:
    """Agents pass on other people's schemas, and OpenAI refuses one only if it is strict."""
    if not isinstance(function := tool.get("function"), dict) or not function or function.get("strict"):
        return tool
    return tool | {"function": function | {"strict": False}}


def effort_options(effort: str | None) -> Json:
    return {"reasoning": "off"} if effort == "none" else {"reasoning_effort": effort}


def respond(request: ChatRequest, served: Served, call: Call) -> Answer:
    replies = call.generate(served, [request.conversation()], request.chat_options(served), request.n)
    if request.stream:
        head = heading("chatcmpl-", "chat.completion.chunk", served.name)
        return chunks(head, request, replies, _Chunker().choices)
    results = replies.results()
    choices = [_choice(index, result) for index, result in enumerate(results)]
    return whole(heading("chatcmpl-", "chat.completion", served.name), choices, results, request.n)


def _choice(index: int, result: Completion) -> Json:
    return {
        "index": index,
        "message": result.message,
        "logprobs": None if result.logprobs is None else _logprobs(result.logprobs),
        "finish_reason": result.finish_reason,
    }


class _Chunker:
    def __init__(self) -> None:
        self._begun: set[int] = set()

    def choices(self, update: Update) -> Iterator[Json]:
        blank = {"index": update.index, "delta": {}, "logprobs": None, "finish_reason": None}
        if update.index not in self._begun:
            self._begun.add(update.index)
            yield blank | {"delta": {"role": "assistant", "content": ""}}
        # A token may have no text yet, as when it is half of a character.
        deltas = list(map(_delta, update.deltas)) or ([{"content": ""}] if update.logprobs else [])
        for number, delta in enumerate(deltas):
            has_logprobs = update.logprobs and number == 0
            yield blank | {"delta": delta, "logprobs": _logprobs(update.logprobs) if has_logprobs else None}
        if update.completion:
            yield blank | {"finish_reason": update.completion.finish_reason}


def _delta(delta: Delta) -> Json:
    if (piece := delta.tool_call) is None:
        return {"reasoning_content": delta.reasoning} if delta.reasoning else {"content": delta.content}
    call: Json = {"index": piece.index, "function": {"arguments": piece.arguments}}
    if piece.id is not None:
        call |= {"id": piece.id, "type": "function", "function": {"name": piece.name, **call["function"]}}
    return {"tool_calls": [call]}


def _logprobs(entries: list[Logprob]) -> Json:
    return {"content": list(map(token_odds, entries)), "refusal": None}


ENDPOINT = Endpoint(ChatRequest, respond)
