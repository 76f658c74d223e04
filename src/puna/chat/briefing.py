"""Telling a model about its tools, where the template does not."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from puna.chat.messages import Message
from puna.chat.origin import joined, own
from puna.chat.tool_support import ToolSupport

_OFFER = "You can call these tools, each described in JSON:\n"
_HOW = "\n\nWhen a tool is needed to answer, call it in exactly this form:\n"
_AFTER = "\n\nYou will then be given its result. When no tool is needed, answer in plain text."


def briefed(
    messages: list[Message], tools: Sequence[Mapping[str, Any]], support: ToolSupport
) -> list[Message]:
    """The briefing follows the system message, or leads the first message where there can be none."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = support.dialect.written([("tool_name", '{"parameter": "value"}')])
    briefing = joined([_OFFER, listed, _HOW, example, _AFTER])
    first, *rest = messages
    if first["role"] == "system":
        return [first | {"content": joined([first["content"], "\n\n", briefing])}, *rest]
    if support.takes_system_message:
        return [{"role": own("system"), "content": briefing}, *messages]
    return [first | {"content": joined([briefing, "\n\n", first["content"]])}, *rest]
