"""A reply as a response. The whole one is what its last event holds."""

import secrets
import time
from collections import deque
from collections.abc import Iterator

from puna.api import Completion, Delta
from puna.api.hosting import Replies
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Event, Json
from puna.protocol.failures import failure_of, openai_error
from puna.protocol.openai.choices import token_odds
from puna.protocol.openai.responses.outputs import CustomCall, FunctionCall, Message, Output, Thought
from puna.protocol.openai.responses.request import ResponseRequest
from puna.protocol.openai.responses.tools import Offer, Tool


class ResponseWriter:
    def __init__(self, request: ResponseRequest, served: Served, replies: Replies) -> None:
        self._served, self._replies = served, replies
        self._offers = {offer.name: offer for offer in request.offers()}
        self._outputs: list[Output] = []
        self._unsent_logprobs: list[Json] = []
        self._head = {
            "id": f"resp_{secrets.token_hex(16)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": served.name,
            **request.echo(),
            "max_output_tokens": replies.options.max_tokens,
            "parallel_tool_calls": replies.options.parallel_tool_calls,
            "temperature": replies.options.temperature,
            "top_p": replies.options.top_p,
            "store": False,
            "truncation": "disabled",
            **dict.fromkeys(["error", "incomplete_details", "usage", "completed_at", "previous_response_id"]),
        }

    def whole(self) -> Json:
        response: Json = deque(self._steps(), maxlen=1)[0]["response"]
        return response

    def events(self) -> Iterator[Event]:
        for number, step in enumerate(self._steps_or_failure()):
            yield Event(step | {"sequence_number": number}, step["type"])

    def _steps_or_failure(self) -> Iterator[Json]:
        try:
            yield from self._steps()
        except Exception as error:
            failure = failure_of(error)
            fault = {"code": "server_error", "message": failure.message, "param": None}
            # The event's type has these fields at the top, but clients raise only if they are nested.
            yield {"type": "error", **fault, **openai_error(failure)}
            yield self._state("failed", "failed", error=fault)

    def _steps(self) -> Iterator[Json]:
        yield self._state("created", "in_progress")
        yield self._state("in_progress", "in_progress")
        for update in self._replies.updates():
            self._unsent_logprobs += map(token_odds, update.logprobs)
            for delta in update.deltas:
                yield from self._write(delta)
        [result] = self._replies.results()
        if not self._outputs:
            yield from self._write(Delta())
        last, usage, is_cut = self._outputs[-1], self._usage(result), result.finish_reason == "length"
        is_unfinished_call = isinstance(last, FunctionCall) and result.finish_reason != "tool_calls"
        yield from last.close("incomplete" if is_cut or is_unfinished_call else "completed")
        if is_cut:
            details = {"reason": "max_output_tokens"}
            yield self._state("incomplete", "incomplete", usage=usage, incomplete_details=details)
        else:
            yield self._state("completed", "completed", usage=usage, completed_at=int(time.time()))

    def _write(self, delta: Delta) -> Iterator[Json]:
        if opened := self._opened_by(delta):
            if self._outputs:
                yield from self._outputs[-1].close("completed")
            self._outputs.append(opened)
            yield from opened.open()
        call = delta.tool_call
        yield from self._outputs[-1].add(call.arguments if call else delta.reasoning or delta.content)

    def _opened_by(self, delta: Delta) -> Output | None:
        index, last = len(self._outputs), self._outputs[-1] if self._outputs else None
        if call := delta.tool_call:
            if call.id is None or call.name is None:
                return None
            # A tool may also come from the server's own defaults.
            offer = self._offers.get(call.name) or Offer(Tool(type="function", name=call.name), "")
            return (CustomCall if offer.tool.type == "custom" else FunctionCall)(index, call.id, offer)
        if delta.reasoning:
            return None if isinstance(last, Thought) else Thought(index)
        return None if isinstance(last, Message) else Message(index, self._unsent_logprobs)

    def _state(self, name: str, status: str, **fields: object) -> Json:
        output = [each.item() for each in self._outputs]
        return {
            "type": f"response.{name}",
            "response": self._head | {"status": status, "output": output} | fields,
        }

    def _usage(self, result: Completion) -> Json:
        usage = result.usage
        thought = self._served.prompts.encode(result.reasoning, add_bos=False)
        return {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.generated_tokens,
            "output_tokens_details": {"reasoning_tokens": min(len(thought), usage.generated_tokens)},
            "total_tokens": usage.prompt_tokens + usage.generated_tokens,
        }
