"""Options for a turn of a conversation."""

import json
import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from puna.errors import InputError
from puna.options.base import Options, option

MOST_TOOLS = 512
LONGEST_TOOLS = 1_000_000
# Every dialect writes a name with no escapes.
TOOL_NAME = r"[A-Za-z0-9_.:/-]{1,128}"
TOOL_CHOICES = ("auto", "none", "required")
REASONING_FORMATS = ("auto", "deepseek", "deepseek-legacy", "none")
_SET_BY_PUNA = ("messages", "tools", "add_generation_prompt")


def _from_json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{name} is not JSON: {error}") from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply") from None


def _choice_or_name(text: str) -> Any:
    if text.lstrip().startswith("{"):
        return _from_json("tool_choice", text)
    return text if text in TOOL_CHOICES else {"type": "function", "function": {"name": text}}


@dataclass(frozen=True, kw_only=True)
class ChatOptions(Options):
    """How messages become a prompt, and how the reply is read."""

    tools: Sequence[Mapping[str, Any]] | None = option(
        None,
        str,
        "Tools that the model may call, as a JSON list in OpenAI's shape.",
        "--tools",
        parse=partial(_from_json, "tools"),
        file_flag="--tools-file",
    )
    tool_choice: str | Mapping[str, Any] = option(
        "auto", str, "auto, none, required, or a tool's name.", "--tool-choice", parse=_choice_or_name
    )
    parallel_tool_calls: bool = option(
        True, bool, "Allow several calls in one reply.", "--parallel-tool-calls/--no-parallel-tool-calls"
    )
    chat_template: str | None = option(
        None,
        str,
        "A Jinja template to use in place of the model's own.",
        "--chat-template",
        file_flag="--chat-template-file",
    )
    chat_template_kwargs: Mapping[str, Any] | None = option(
        None,
        str,
        'Variables for the template, as JSON: {"enable_thinking": false}.',
        "--chat-template-kwargs",
        parse=partial(_from_json, "chat_template_kwargs"),
    )
    continue_final_message: bool = option(False, bool, "Go on with the assistant's last message.")
    reasoning: str = option(
        "auto", str, "on or off sets the template's enable_thinking.", "--reasoning", "-rea"
    )
    reasoning_effort: str | None = option(
        None, str, "For a template that takes one, such as low or high.", "--reasoning-effort"
    )
    reasoning_format: str = option(
        "auto",
        str,
        "auto or deepseek splits reasoning from the content, none leaves it inline, and deepseek-legacy "
        "leaves it inline only while streaming.",
        "--reasoning-format",
    )

    @property
    def template_variables(self) -> dict[str, Any]:
        thinking = {} if self.reasoning == "auto" else {"enable_thinking": self.reasoning == "on"}
        effort = {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}
        return {**thinking, **effort, **(self.chat_template_kwargs or {})}

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def named_tool(self) -> str | None:
        """The tool that `tool_choice` demands, if it names one."""
        return None if isinstance(self.tool_choice, str) else self.tool_choice["function"]["name"]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tools is not None:
            object.__setattr__(self, "tools", _checked_tools(self.tools))
        if self.tool_choice not in TOOL_CHOICES and not isinstance(
            _function(self.tool_choice).get("name"), str
        ):
            shape = "auto, none, required or like {'type': 'function', 'function': {'name': 'search'}}"
            raise InputError(f"tool_choice must be {shape}, not {reprlib.repr(self.tool_choice)}")
        if self.reasoning not in ("auto", "on", "off"):
            raise InputError(f"reasoning must be auto, on or off, not {self.reasoning!r:.40}")
        if self.reasoning_format not in REASONING_FORMATS:
            formats = ", ".join(REASONING_FORMATS)
            raise InputError(f"reasoning_format must be one of {formats}, not {self.reasoning_format!r:.40}")
        if (source := self.chat_template) is not None and not (
            isinstance(source, str) and ("{{" in source or "{%" in source)
        ):
            raise InputError(f"chat_template must be a template's Jinja source, not {reprlib.repr(source)}")
        if self.chat_template_kwargs is not None:
            _check_variables(self.chat_template_kwargs)


def _check_variables(variables: object) -> None:
    if not isinstance(variables, Mapping) or not all(isinstance(name, str) for name in variables):
        raise InputError(f"chat_template_kwargs must map names to values, not {reprlib.repr(variables)}")
    for name in _SET_BY_PUNA:
        if name in variables:
            raise InputError(f"chat_template_kwargs cannot set {name}")


def _checked_tools(tools: object) -> tuple[dict[str, Any], ...]:
    if not isinstance(tools, list | tuple):
        raise InputError(f"tools must be a list, not {reprlib.repr(tools)}")
    if len(tools) > MOST_TOOLS:
        raise InputError(f"tools has {len(tools)} entries, and the limit is {MOST_TOOLS}")
    copies: dict[str, dict[str, Any]] = {}
    size = 0
    for index, tool in enumerate(tools):
        where = f"tools[{index}]"
        try:
            text = json.dumps(tool, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{where} must hold only JSON's types: {error}") from None
        if (size := size + len(text)) > LONGEST_TOOLS:
            raise InputError(f"tools is longer than {LONGEST_TOOLS} characters as JSON")
        if (name := _name_of_sound_tool(tool, where)) in copies:
            raise InputError(f"{where} repeats the name {name!r}")
        copies[name] = json.loads(text)
    return tuple(copies.values())


def _name_of_sound_tool(tool: object, where: str) -> str:
    if not (function := _function(tool)):
        shape = "{'type': 'function', 'function': {'name': ..., 'parameters': ...}}"
        raise InputError(f"{where} must be like {shape}, not {reprlib.repr(tool)}")
    name, parameters = function.get("name"), function.get("parameters")
    if not isinstance(name, str) or not re.fullmatch(TOOL_NAME, name):
        rule = "1 to 128 letters, digits or any of _.:/-"
        raise InputError(f"{where}.function.name must be {rule}, not {reprlib.repr(name)}")
    if not isinstance(function.get("description"), str | None):
        raise InputError(f"{where}.function.description must be a string")
    if parameters is not None and not (
        isinstance(parameters, Mapping) and parameters.get("type", "object") == "object"
    ):
        raise InputError(f"{where}.function.parameters must be the JSON Schema of an object")
    return name


def _function(wrapper: object) -> Mapping[str, Any]:
    """What is inside `{"type": "function", "function": ...}`. Empty for any other shape."""
    if not isinstance(wrapper, Mapping) or wrapper.get("type", "function") != "function":
        return {}
    function = wrapper.get("function")
    return function if isinstance(function, Mapping) else {}
