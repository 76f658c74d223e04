"""The items of a request's input. Each gives a fragment of a message."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from puna.protocol.conversation import Text, of_types, text_of, thought, tool_call, tool_result
from puna.protocol.endpoint import Json
from puna.protocol.openai.responses.tools import qualified
from puna.protocol.requests import Many, Shape


class TextOrRefusal(Text):
    text: str = Field(validation_alias=AliasChoices("text", "refusal"))


Content = str | Many[Annotated[TextOrRefusal, of_types("input_text", "output_text", "text", "refusal")]]


class MessageItem(Shape):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Content = ""

    def fragment(self) -> Json:
        return {"role": "system" if self.role == "developer" else self.role, "content": text_of(self.content)}


class ReasoningItem(Shape):
    type: Literal["reasoning"]
    content: Many[Text] = Field(default_factory=list)
    summary: Many[Text] = Field(default_factory=list)

    def fragment(self) -> Json:
        return thought(text_of(self.content or self.summary))


class CallItem(Shape):
    type: Literal["function_call", "custom_tool_call"]
    call_id: str
    name: str
    namespace: str = ""
    arguments: str = ""
    input: str = ""

    def fragment(self) -> Json:
        arguments = self.arguments if self.type == "function_call" else {"input": self.input}
        return tool_call(self.call_id, qualified(self.namespace, self.name), arguments)


class CallOutputItem(Shape):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str = ""
    output: Content

    def fragment(self) -> Json:
        return tool_result(self.call_id, text_of(self.output))


def _with_a_type(given: Any) -> Any:
    """Messages and references may leave theirs out."""
    if not isinstance(given, dict):
        return given
    kind = given.get("type") or ("item_reference" if "id" in given and "role" not in given else "message")
    if kind == "item_reference":
        raise ValueError("item_reference is not supported, since nothing is stored; send the item itself")
    return given | {"type": kind}


Item = Annotated[
    MessageItem | ReasoningItem | CallItem | CallOutputItem,
    Field(discriminator="type"),
    of_types(
        "message", "reasoning", "function_call", "function_call_output", "custom_tool_call",
        "custom_tool_call_output",
    ),
    BeforeValidator(_with_a_type),
]  # fmt: skip
