"""A request for a message, as a conversation and its options."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from puna.errors import InputError, UnsupportedError
from puna.protocol.anthropic.blocks import Turn
from puna.protocol.conversation import Text, assembled, function_tool, of_types, text_of
from puna.protocol.endpoint import Json
from puna.protocol.requests import MOST_STOPS, GenerationRequest, Many, Shape, Stop

# Claude Code opens its system prompt with this. It varies, so no prefix would ever be reused.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:( \w+=[^;\s]*;)*\s*")


class Tool(Shape):
    type: str = "custom"  # Any other is built into Anthropic's models, and comes with no schema.
    name: str = ""
    description: str = ""
    input_schema: dict[str, Any] | None = None
    strict: bool = False

    def function(self) -> Json:
        return function_tool(self.name, self.description, self.input_schema, strict=self.strict)


class ToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False

    def options(self, tools: list[Tool]) -> Json:
        if self.type == "tool" and any(each.name == self.name and each.type != "custom" for each in tools):
            raise UnsupportedError(f"tool_choice names {self.name!r:.80}, but there are no built-in tools")
        choices = {"any": "required", "tool": {"type": "function", "function": {"name": self.name}}}
        return {
            "tool_choice": choices.get(self.type, self.type),
            "parallel_tool_calls": False if self.disable_parallel_tool_use else None,
        }


class Thinking(Shape):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]


class OutputFormat(Shape):
    type: Literal["json_schema"]
    value: dict[str, Any] = Field(alias="schema")


class OutputConfig(Shape):
    effort: str | None = None
    format: OutputFormat | None = None


class MessageRequest(GenerationRequest):
    unsupported: ClassVar[Mapping[str, str]] = {
        **GenerationRequest.unsupported,
        "mcp_servers": "connect to them in the client, and offer their tools",
        "container": "the server runs no code",
    }

    messages: Many[Turn] = Field(min_length=1)
    system: str | Many[Annotated[Text, of_types("text")]] = ""
    max_tokens: int | None = Field(None, ge=0)
    stop_sequences: list[Stop] = Field([], max_length=MOST_STOPS)
    tools: Many[Tool] = Field(default_factory=list)
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None  # The earlier name of `output_config.format`.
    chat_template_kwargs: dict[str, Any] | None = None

    def prompt(self, defaults: Mapping[str, Any]) -> tuple[list[Json], Json]:
        """The conversation, and the options for its reply."""
        messages = assembled(
            [{"role": "system", "content": _BILLING_HEADER.sub("", text_of(self.system))}]
            + [fragment for turn in self.messages for fragment in turn.fragments()]
        )
        if not messages:
            raise InputError("messages must hold something to answer")
        last, output_format = messages[-1], self.output_config.format or self.output_format
        offered = [each for each in self.tools if each.type == "custom"]
        return messages, self.options(
            defaults,
            max_tokens=self.max_tokens,
            stop=self.stop_sequences,
            tools=[each.function() for each in offered] or None,
            reasoning="on" if self._thinks(defaults) else "off",
            reasoning_effort=self.output_config.effort,
            json_schema=output_format and output_format.value,
            chat_template_kwargs=self.chat_template_kwargs,
            continue_final_message=last["role"] == "assistant" and "tool_calls" not in last,
            **(self.tool_choice.options(self.tools) if self.tool_choice else {}),
        )

    def _thinks(self, defaults: Mapping[str, Any]) -> bool:
        """A client that did not ask for thinking takes the first block to be text."""
        return self.thinking.type != "disabled" if self.thinking else defaults.get("reasoning") == "on"
