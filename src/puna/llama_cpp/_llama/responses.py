"""A reply's pieces as OpenAI's dictionaries, streamed or whole."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from puna.chat import Reader, ToolCallDelta
from puna.llama_cpp._llama import logprobs
from puna.llama_cpp._llama.replies import Piece

Response = dict[str, Any]


@dataclass(frozen=True)
class Responses:
    pieces: Iterator[Piece]
    model: str
    has_logprobs: bool
    id: str = field(default_factory=lambda: f"cmpl-{uuid.uuid4()}")
    created: int = field(default_factory=lambda: int(time.time()))

    def text_chunks(self, before: str, after: str) -> Iterator[Response]:
        for piece in self.pieces:
            text, before = before + piece.delta.content + (after if piece.finish_reason else ""), ""
            yield self._response("text_completion", piece, text=text)

    def text(self, before: str, after: str) -> Response:
        text, whole = self._whole()
        return self._response("text_completion", whole, text=before + text + after) | {"usage": whole.usage}

    def chat_chunks(self) -> Iterator[Response]:
        for index, piece in enumerate(self.pieces):
            if index == 0:  # Not sooner, since a prompt that is refused must stream nothing.
                yield self._response("chat.completion.chunk", Piece(piece.delta), delta={"role": "assistant"})
            call, said = (
                piece.delta.tool_call,
                {} if piece.finish_reason else {"content": piece.delta.content},
            )
            yield self._response("chat.completion.chunk", piece, delta=_call_delta(call) if call else said)

    def chat(self, reader: Reader) -> Response:
        _, whole = self._whole()
        if len(calls := (message := reader.reply().message).get("tool_calls", ())) == 1:
            message["function_call"] = calls[0]["function"].copy()
        return self._response("chat.completion", whole, message=message) | {"usage": whole.usage}

    def _whole(self) -> tuple[str, Piece]:
        pieces = list(self.pieces)
        odds = logprobs.joined(piece.logprobs for piece in pieces) if self.has_logprobs else None
        return "".join(piece.delta.content for piece in pieces), pieces[-1]._replace(logprobs=odds)

    def _response(self, kind: str, piece: Piece, **said: Any) -> Response:
        is_chat = kind.startswith("chat")
        odds = logprobs.for_chat(piece.logprobs) if is_chat else piece.logprobs
        return {
            "id": f"chat{self.id}" if is_chat else self.id,
            "object": kind,
            "created": self.created,
            "model": self.model,
            "choices": [{**said, "index": 0, "logprobs": odds, "finish_reason": piece.finish_reason}],
        }


def _call_delta(call: ToolCallDelta) -> Response:
    """Only a call's first piece has its id and name, because clients add the pieces up."""
    function = {"name": call.name, "arguments": call.arguments}
    piece = {"index": call.index, "id": call.id, "type": "function", "function": function}
    return {
        "role": None,
        "content": None,
        "function_call": function.copy() if call.index == 0 else None,
        "tool_calls": [piece],
    }
