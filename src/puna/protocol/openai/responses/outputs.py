"""The items of a response's output, each with the events that build it."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator

from pydantic_core import from_json

from puna.protocol.endpoint import Json
from puna.protocol.openai.responses.tools import Offer


class Output(ABC):
    """Its events lack only their numbers."""

    prefix: str

    def __init__(self, index: int) -> None:
        self.id, self.index, self.status = f"{self.prefix}_{secrets.token_hex(16)}", index, "in_progress"
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def item(self) -> Json:
        return {"id": self.id, "status": self.status, **self._fields()}

    def open(self) -> Iterator[Json]:
        yield {"type": "response.output_item.added", "output_index": self.index, "item": self.item()}

    def add(self, text: str) -> Iterator[Json]:
        if text:
            self._pieces.append(text)
            yield from self._deltas(text)

    def close(self, status: str) -> Iterator[Json]:
        self.status = status
        yield from self._endings()
        yield {"type": "response.output_item.done", "output_index": self.index, "item": self.item()}

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "item_id": self.id, "output_index": self.index, **fields}

    @abstractmethod
    def _fields(self) -> Json: ...

    @abstractmethod
    def _deltas(self, text: str) -> Iterator[Json]: ...

    @abstractmethod
    def _endings(self) -> Iterator[Json]: ...


class _OnePart(Output):
    def open(self) -> Iterator[Json]:
        yield from super().open()
        yield self._event("content_part.added", content_index=0, part=self._part())

    def _content(self) -> list[Json]:
        return [] if self.status == "in_progress" else [self._part()]

    @abstractmethod
    def _part(self) -> Json: ...


class Thought(_OnePart):
    prefix = "rs"

    def _fields(self) -> Json:
        return {"type": "reasoning", "summary": [], "content": self._content()}

    def _part(self) -> Json:
        return {"type": "reasoning_text", "text": self.text}

    def _deltas(self, text: str) -> Iterator[Json]:
        yield self._event("reasoning_text.delta", content_index=0, delta=text)

    def _endings(self) -> Iterator[Json]:
        yield self._event("reasoning_text.done", content_index=0, text=self.text)
        yield self._event("content_part.done", content_index=0, part=self._part())


class Message(_OnePart):
    """It takes the entries out of `unsent_logprobs` as the reply adds them."""

    prefix = "msg"

    def __init__(self, index: int, unsent_logprobs: list[Json]) -> None:
        super().__init__(index)
        self._unsent = unsent_logprobs
        self._logprobs: list[Json] = []

    def _fields(self) -> Json:
        return {"type": "message", "role": "assistant", "content": self._content()}

    def _part(self) -> Json:
        return {
            "type": "output_text",
            "text": self.text,
            "annotations": [],
            "logprobs": self._logprobs.copy(),
        }

    def _deltas(self, text: str) -> Iterator[Json]:
        yield self._event("output_text.delta", content_index=0, delta=text, logprobs=self._take_logprobs())

    def _endings(self) -> Iterator[Json]:
        self._take_logprobs()
        yield self._event("output_text.done", content_index=0, text=self.text, logprobs=self._logprobs)
        yield self._event("content_part.done", content_index=0, part=self._part())

    def _take_logprobs(self) -> list[Json]:
        taken = self._unsent.copy()
        self._unsent.clear()
        self._logprobs += taken
        return taken


class FunctionCall(Output):
    prefix = "fc"

    def __init__(self, index: int, call_id: str, offer: Offer) -> None:
        super().__init__(index)
        namespace = {"namespace": offer.namespace} if offer.namespace else {}
        self._names = {"call_id": call_id, "name": offer.tool.name, **namespace}

    def _fields(self) -> Json:
        return {"type": "function_call", **self._names, "arguments": self.text}

    def _deltas(self, text: str) -> Iterator[Json]:
        yield self._event("function_call_arguments.delta", delta=text)

    def _endings(self) -> Iterator[Json]:
        yield self._event("function_call_arguments.done", name=self._names["name"], arguments=self.text)


class CustomCall(FunctionCall):
    """The model writes its input inside JSON, so that is sent in one piece at the end."""

    prefix = "ctc"

    def _fields(self) -> Json:
        return {"type": "custom_tool_call", **self._names, "input": self._input()}

    def _deltas(self, text: str) -> Iterator[Json]:
        yield from ()

    def _endings(self) -> Iterator[Json]:
        yield self._event("custom_tool_call_input.delta", delta=self._input())
        yield self._event("custom_tool_call_input.done", input=self._input())

    def _input(self) -> str:
        return str(from_json(self.text or "{}", allow_partial="trailing-strings").get("input", ""))
