"""A reply as a message, whole or in events."""

import secrets
from collections.abc import Iterator, Sequence
from itertools import chain

from pydantic_core import from_json

from puna.api import Completion, Delta, Usage
from puna.api.hosting import Replies
from puna.protocol.endpoint import Event, Json

SIGNATURE = "unsigned"  # Some clients drop a thought that has none from the conversation.


class MessageWriter:
    def __init__(self, model: str, replies: Replies, stop_sequences: Sequence[str]) -> None:
        self._model, self._replies, self._stop_sequences = model, replies, stop_sequences
        self._shows_thinking = replies.options.reasoning == "on"
        self._index = -1
        self._open: str | None = None  # The type of the block that is being streamed.

    def whole(self) -> Json:
        [result] = self._replies.results()
        blocks = [_thinking(result.reasoning, SIGNATURE)] if result.reasoning and self._shows_thinking else []
        blocks += [_text(result.text)] if result.text else []
        blocks += [_tool_use(call.id, call.name, _input(call.arguments)) for call in result.tool_calls]
        return self._message(blocks, result.usage) | self._ending(result)

    def events(self) -> Iterator[Event]:
        updates = self._replies.updates()
        first = next(updates)  # Only now is it known how much of the prompt was cached.
        yield _event("message_start", message=self._message([], first.usage))
        for update in chain([first], updates):
            for delta in update.deltas:
                if self._shows_thinking or not delta.reasoning:
                    yield from self._write(delta)
        [result] = self._replies.results()
        yield from self._close()
        yield _event("message_delta", delta=self._ending(result), usage=_usage(result.usage))
        yield _event("message_stop")

    def _write(self, delta: Delta) -> Iterator[Event]:
        if call := delta.tool_call:
            block = _tool_use(call.id, call.name, {})
            piece = {"type": "input_json_delta", "partial_json": call.arguments}
        elif delta.reasoning:
            block, piece = _thinking("", ""), {"type": "thinking_delta", "thinking": delta.reasoning}
        else:
            block, piece = _text(""), {"type": "text_delta", "text": delta.content}
        if block["type"] != self._open or (call and call.id):
            yield from self._close()
            self._index, self._open = self._index + 1, block["type"]
            yield _event("content_block_start", index=self._index, content_block=block)
        yield _event("content_block_delta", index=self._index, delta=piece)

    def _close(self) -> Iterator[Event]:
        if self._open == "thinking":
            signature = {"type": "signature_delta", "signature": SIGNATURE}
            yield _event("content_block_delta", index=self._index, delta=signature)
        if self._open:
            yield _event("content_block_stop", index=self._index)

    def _message(self, content: list[Json], usage: Usage) -> Json:
        return {
            "id": f"msg_{secrets.token_hex(16)}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
        }

    def _ending(self, result: Completion) -> Json:
        if result.finish_reason == "tool_calls":
            reason = "tool_use"
        elif result.finish_reason == "length":
            is_at_limit = result.usage.generated_tokens == self._replies.options.max_tokens
            reason = "max_tokens" if is_at_limit else "model_context_window_exceeded"
        else:
            reason = "stop_sequence" if result.stop_string in self._stop_sequences else "end_turn"
        return {
            "stop_reason": reason,
            "stop_sequence": result.stop_string if reason == "stop_sequence" else None,
        }


def _event(kind: str, **fields: object) -> Event:
    return Event({"type": kind, **fields}, kind)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _thinking(text: str, signature: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": signature}


def _tool_use(call_id: str | None, name: str | None, arguments: object) -> Json:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _input(arguments: str) -> object:
    """A call that was cut off keeps its finished values, as it does in a client that reads the stream."""
    try:
        return from_json(arguments, allow_partial=True)
    except ValueError:  # Nested deeper than a client would parse.
        return {"arguments": arguments}


def _usage(usage: Usage) -> Json:
    """The three counts of input add up to the prompt."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.generated_tokens,
    }
