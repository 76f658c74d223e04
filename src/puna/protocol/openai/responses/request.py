"""A request for a response, as a conversation and its options."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from puna.errors import InputError
from puna.protocol.conversation import assembled
from puna.protocol.endpoint import Json
from puna.protocol.openai.chat import effort_options
from puna.protocol.openai.choices import MOST_ALTERNATIVES, ResponseFormat
from puna.protocol.openai.responses.inputs import Item, MessageItem
from puna.protocol.openai.responses.tools import Offer, Tool, ToolChoice
from puna.protocol.requests import GenerationRequest, Many, Shape

_STATELESS = "nothing is stored, so send the whole conversation as input"
_ECHOED = {"instructions", "metadata", "reasoning", "text", "tools", "tool_choice", "top_logprobs"}


class TextOptions(Shape):
    format: ResponseFormat = ResponseFormat()


class Reasoning(Shape):
    effort: str | None = None


class ResponseRequest(GenerationRequest):
    unsupported: ClassVar[Mapping[str, str]] = {
        **GenerationRequest.unsupported,
        "previous_response_id": _STATELESS,
        "conversation": _STATELESS,
        "background": "nothing is stored, so wait for the response or stream it",
        "prompt": "nothing is stored, so send its text as instructions",
    }

    input: str | Many[Item] = Field(default_factory=list)
    instructions: str = ""
    max_output_tokens: int | None = Field(None, ge=0)
    tools: Many[Tool] = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    include: Many[str] = Field(default_factory=list)
    top_logprobs: int = Field(0, ge=0, le=MOST_ALTERNATIVES)
    metadata: dict[str, Any] = Field(default_factory=dict)
    chat_template_kwargs: dict[str, Any] | None = None

    def messages(self) -> list[Json]:
        items = [MessageItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        opening = {"role": "system", "content": self.instructions}
        if not (messages := assembled([opening, *(item.fragment() for item in items)])):
            raise InputError("input must hold something to answer")
        return messages

    def offers(self) -> list[Offer]:
        offers = [offer for tool in self.tools for offer in tool.offers()]
        choice = self.tool_choice
        return list(filter(choice.allows, offers)) if isinstance(choice, ToolChoice) else offers

    def chat_options(self, defaults: Mapping[str, Any]) -> Json:
        offers, choice = self.offers(), self.tool_choice
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        return self.options(
            defaults,
            max_tokens=self.max_output_tokens,
            logprobs=self.top_logprobs if wants_logprobs else None,
            tools=[offer.function() for offer in offers] or None,
            tool_choice=choice.option(offers) if isinstance(choice, ToolChoice) else choice,
            parallel_tool_calls=self.parallel_tool_calls,
            chat_template_kwargs=self.chat_template_kwargs,
            **effort_options(self.reasoning.effort),
            **self.text.format.options(),
        )

    def echo(self) -> Json:
        """The settings that a response repeats."""
        usual: Json = {
            "instructions": None,
            "metadata": {},
            "reasoning": {"effort": None, "summary": None},
            "text": {"format": {"type": "text"}},
            "tools": [],
            "tool_choice": "auto",
        }
        return usual | self.model_dump(include=_ECHOED, exclude_unset=True, by_alias=True)
