"""The content blocks of a request. Each gives a fragment of a message."""

from typing import Annotated, Any, Literal

from pydantic import Field

from puna.protocol.conversation import Text, of_types, text_of, thought, tool_call, tool_result
from puna.protocol.endpoint import Json
from puna.protocol.requests import Many, Shape


class TextBlock(Text):
    type: Literal["text"]

    def fragment(self, role: str) -> Json:
        return {"role": role, "content": self.text}


class ThinkingBlock(Shape):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""

    def fragment(self, role: str) -> Json:
        return thought(self.thinking)


class ToolUseBlock(Shape):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any] = Field(default_factory=dict)

    def fragment(self, role: str) -> Json:
        return tool_call(self.id, self.name, self.input)


class ToolReference(Text):
    """What a client's search for tools found. The prompt describes every tool already."""

    type: Literal["tool_reference"]
    text: str = Field(alias="tool_name")


ResultPart = Annotated[
    TextBlock | ToolReference, Field(discriminator="type"), of_types("text", "tool_reference")
]


class ToolResultBlock(Shape):
    type: Literal["tool_result"]
    tool_use_id: str
    content: str | Many[ResultPart] = ""
    is_error: bool = False

    def fragment(self, role: str) -> Json:
        return tool_result(self.tool_use_id, ("Error: " if self.is_error else "") + text_of(self.content))


Block = Annotated[
    TextBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock,
    Field(discriminator="type"),
    of_types("text", "thinking", "redacted_thinking", "tool_use", "tool_result"),
]


class Turn(Shape):
    role: Literal["user", "assistant", "system"]
    content: str | Many[Block]

    def fragments(self) -> list[Json]:
        if isinstance(self.content, str) or not self.content:
            return [{"role": self.role, "content": self.content or ""}]
        # Templates need results right after their calls.
        blocks = sorted(self.content, key=lambda block: block.type != "tool_result")
        return [block.fragment(self.role) for block in blocks]
