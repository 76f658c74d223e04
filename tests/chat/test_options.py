"""A bad chat option is refused when it is given."""

import pytest

from puna.errors import InputError
from puna.options.chat import MOST_TOOLS, ChatOptions
from tests.chat.turns import WEATHER, named, tool


def function(**fields):
    return [WEATHER, {"type": "function", "function": {"name": "f", **fields}}]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reasoning": True}, "reasoning must be auto, on or off"),
        ({"tools": WEATHER}, "tools must be a list"),
        ({"tools": [WEATHER["function"]]}, r"tools\[0\] must be like"),
        ({"tools": [{**WEATHER, "type": "retrieval"}]}, r"tools\[0\] must be like"),
        ({"tools": [print]}, r"tools\[0\] must hold only JSON's types"),
        ({"tools": [WEATHER, WEATHER]}, r"tools\[1\] repeats the name 'weather'"),
        ({"tools": function(name='a"b')}, r"tools\[1\].function.name must be"),
        ({"tools": function(description=1)}, r"tools\[1\].function.description must be"),
        ({"tools": function(parameters={"type": "string"})}, r"tools\[1\].function.parameters must be"),
        ({"tools": function(description="a" * 10**6)}, "tools is longer than"),
        ({"tools": [WEATHER] * (MOST_TOOLS + 1)}, "the limit is"),
        ({"tool_choice": "any"}, "tool_choice must be"),
        ({"tool_choice": {"name": "f"}}, "tool_choice must be"),
        ({"parallel_tool_calls": "no"}, "parallel_tool_calls must be True or False"),
        ({"reasoning_format": "hidden"}, "reasoning_format must be one of"),
        ({"chat_template": "chatml"}, "chat_template must be a template's Jinja source"),
        ({"chat_template_kwargs": [1]}, "chat_template_kwargs must map names"),
        ({"chat_template_kwargs": {"messages": []}}, "cannot set messages"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        ChatOptions(**options)


def test_tools_are_copied():
    tools = [tool("f")]
    options = ChatOptions(tools=tools, tool_choice=named("f"))
    tools[0]["function"]["name"] = "g"
    assert options.tools[0]["function"]["name"] == options.named_tool == "f"


def test_reasoning_options_are_the_templates_variables():
    options = ChatOptions(reasoning="off", reasoning_effort="low", chat_template_kwargs={"tone": 1})
    assert options.template_variables == {"enable_thinking": False, "reasoning_effort": "low", "tone": 1}
    assert ChatOptions().template_variables == {}
