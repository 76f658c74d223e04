"""What a template does with tools, found by rendering small conversations with it."""

from dataclasses import dataclass
from typing import Any

from puna.chat.arguments import json_object
from puna.chat.dialects.deepseek import DEEPSEEK_R1, DEEPSEEK_V3_1
from puna.chat.dialects.dialect import Dialect
from puna.chat.dialects.gemma import GEMMA
from puna.chat.dialects.generic import GENERIC
from puna.chat.dialects.granite import GRANITE
from puna.chat.dialects.harmony import HARMONY
from puna.chat.dialects.hermes import HERMES
from puna.chat.dialects.kimi import KIMI
from puna.chat.dialects.llama import LLAMA
from puna.chat.dialects.mistral import MISTRAL, MISTRAL_NEMO
from puna.chat.dialects.qwen_xml import QWEN_XML
from puna.chat.messages import UnfitInputError
from puna.chat.template import ChatTemplate
from puna.chat.thinking import CHANNELS, thinking_of

# Llama's comes last, since it has no marker and could show inside another.
DIALECTS = (HERMES, QWEN_XML, KIMI, MISTRAL, MISTRAL_NEMO, DEEPSEEK_R1, DEEPSEEK_V3_1, GEMMA, HARMONY, LLAMA)

_OFFERED, _CALLED, _INSTRUCTION, _ID = "offered_probe", "called_probe", "instruction_probe", "a1b2c3d4e"
_PARAMETERS = {
    "type": "object",
    "properties": {"x": {"type": "string", "description": "X"}},
    "required": ["x"],
}
_TOOLS = [{"type": "function", "function": {"name": _OFFERED, "description": "Y", "parameters": _PARAMETERS}}]
_QUESTION = {"role": "user", "content": "Hello"}


@dataclass(frozen=True, kw_only=True)
class ToolSupport:
    """Whatever the template does not do, Puna does in the text of the messages."""

    dialect: Dialect = GENERIC
    describes_tools: bool = False
    writes_calls: bool = False
    wants_arguments_as_text: bool = False
    takes_system_message: bool


def tool_support(template: ChatTemplate) -> ToolSupport:
    def rendered(*messages: dict[str, Any]) -> str:
        try:
            return template.render(messages, tools=_TOOLS)
        except UnfitInputError:
            return ""

    takes_system = _INSTRUCTION in rendered({"role": "system", "content": _INSTRUCTION}, _QUESTION)
    offer = rendered(_QUESTION)
    describes = _OFFERED in offer
    for arguments in ({"x": "1"}, '{"x": "1"}'):
        call = {"id": _ID, "type": "function", "function": {"name": _CALLED, "arguments": arguments}}
        result = {"role": "tool", "tool_call_id": _ID, "content": "Done"}
        exchange = rendered(_QUESTION, {"role": "assistant", "tool_calls": [call]}, result)
        for dialect in DIALECTS:
            # Puna's own description of tools shows a call, which it can write only in JSON.
            if dialect.shows_in(exchange, _CALLED) and (describes or dialect.syntax is json_object):
                return ToolSupport(
                    dialect=dialect,
                    describes_tools=describes,
                    writes_calls=True,
                    wants_arguments_as_text=isinstance(arguments, str),
                    takes_system_message=takes_system,
                )
    if describes and GRANITE.triggers[0] in offer:
        return ToolSupport(dialect=GRANITE, describes_tools=True, takes_system_message=takes_system)
    if thinking_of(template.source) is CHANNELS:  # Its replies have no place for another dialect.
        return ToolSupport(
            dialect=HARMONY, describes_tools=describes, writes_calls=True, takes_system_message=takes_system
        )
    return ToolSupport(takes_system_message=takes_system)
