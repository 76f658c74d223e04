"""From a conversation to the text of its prompt, under one template."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from puna.chat.messages import Message, UnfitInputError, checked_messages, checked_value
from puna.chat.origin import Marked, joined, own
from puna.chat.template import ChatTemplate, Messages
from puna.chat.thinking import CHANNELS, Start, Thinking, thinking_of
from puna.errors import InputError, TemplateError

if TYPE_CHECKING:
    from puna.chat.tool_support import ToolSupport

Tools = Sequence[Mapping[str, Any]]

# Servers and templates know a message's reasoning by all of these names.
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_CUT_HERE = "CONTINUE_FROM_HERE"


class Prompter:
    """Keeps what is worked out from a template. What tools need is loaded with the first of them."""

    def __init__(self, template: ChatTemplate) -> None:
        self.template = template
        self.thinking = thinking_of(template.source) if isinstance(template.source, str) else None

    @cached_property
    def support(self) -> "ToolSupport":
        from puna.chat.tool_support import tool_support

        return tool_support(self.template)

    def prompt(
        self, conversation: Messages, tools: Tools, variables: Mapping[str, Any], *, continuing: bool
    ) -> tuple[Marked, Start]:
        messages = [_tidied(message) for message in checked_messages(conversation)]
        tools = [checked_value(tool, f"tools[{index}]") for index, tool in enumerate(tools)]
        if continuing and (messages[-1]["role"] != "assistant" or "tool_calls" in messages[-1]):
            raise InputError("continue_final_message needs an assistant's message at the end, with no calls")
        if tools or any("tool_calls" in message or message["role"] == "tool" for message in messages):
            from puna.chat.briefing import briefed
            from puna.chat.history import adapted_history

            messages = adapted_history(messages, self.support)
            if tools and not self.support.describes_tools:
                messages, tools = briefed(messages, tools, self.support), ()
        variables = {
            name: checked_value(value, f"chat_template_kwargs[{name!r}]") for name, value in variables.items()
        }
        if continuing:
            return self._continued(messages, tools, variables)
        prompt = self._run(messages, tools, variables)
        return prompt, self.thinking.start_after(prompt) if self.thinking else Start.ANSWER

    def _run(self, messages: list[Message], tools: Tools, variables: Mapping[str, Any]) -> Marked:
        """Some templates fail on what OpenAI's shape may leave out. Only they get it filled in."""
        try:
            return self.template.run(messages, {**variables, "tools": list(tools) or None})
        except UnfitInputError:
            return self.template.run(messages, {**variables, "tools": list(map(_completed, tools))})

    def _continued(
        self, messages: list[Message], tools: Tools, variables: Mapping[str, Any]
    ) -> tuple[Marked, Start]:
        *earlier, last = messages
        if self.thinking and earlier and (thought := _unfinished_thought(last, self.thinking)) is not None:
            prompt = self._run(earlier, tools, variables)
            start = self.thinking.start_after(prompt)
            if start in (Start.AFTER_THOUGHT, Start.ANSWER):
                prompt = prompt[: prompt.rindex(self.thinking.closing)]
            elif start is Start.UNDECIDED:
                prompt = joined([prompt, own(self.thinking.opening + "\n" * (self.thinking is not CHANNELS))])
            return joined([prompt, thought]), Start.MID_THOUGHT
        marked = last | {"content": joined([last["content"], _CUT_HERE, " "])}
        prompt = self._run([*earlier, marked], tools, {**variables, "add_generation_prompt": False})
        if (cut := prompt.rfind(_CUT_HERE)) < 0:
            raise TemplateError("the chat template leaves out the final message, so it cannot be continued")
        # A template that trims its messages never showed the model one that ends in a space.
        keeps_spaces = prompt.startswith(" ", cut + len(_CUT_HERE))
        return prompt[: cut if keeps_spaces else len(prompt[:cut].rstrip())], Start.MID_ANSWER


def _unfinished_thought(message: Message, thinking: Thinking) -> str | None:
    content: str = message["content"]
    if not content:
        return message.get("reasoning_content")
    if content.startswith(thinking.opening) and thinking.closing not in content:
        return content.removeprefix(thinking.opening).lstrip("\n")
    return None


def _tidied(message: Message) -> Message:
    """Many templates ask whether a key is there, and not whether it holds anything."""
    if not message.get("tool_calls"):
        message.pop("tool_calls", None)
    given = [message.pop(key) for key in _REASONING_KEYS if key in message]
    if reasoning := next((each for each in given if each and isinstance(each, str)), None):
        message["reasoning_content"] = message["reasoning"] = reasoning
        if not (message["content"] and "tool_calls" in message):  # gpt-oss refuses all three together.
            message["thinking"] = reasoning
    return message


def _completed(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = tool["function"]
    parameters = {"type": "object", "properties": {}} | (function.get("parameters") or {})
    filled = {"description": function.get("description") or "", "parameters": parameters}
    return {"type": "function", "function": function | filled}
