"""Earlier calls and their results, checked and put in the form that a template takes."""

import json
import re
import reprlib
from collections import deque
from typing import Any

from puna.chat.dialects.generic import GENERIC
from puna.chat.messages import Message, NoContent, checked_value
from puna.chat.origin import joined, own
from puna.chat.reading.transcript import call_id
from puna.chat.tool_support import ToolSupport
from puna.errors import InputError


def adapted_history(messages: list[Message], support: ToolSupport) -> list[Message]:
    messages = _with_sound_calls(messages, support)
    if support.dialect.separator is None:
        messages = _one_call_at_a_time(messages)
    if not support.writes_calls:
        messages = [_with_calls_as_text(message, support) for message in messages]
    return _with_results_from_the_user(messages) if support.dialect is GENERIC else messages


def _with_sound_calls(messages: list[Message], support: ToolSupport) -> list[Message]:
    """Every call and result gets an id. A result with none answers the first call that is still open."""

    def usable(given: object, otherwise: str) -> str:
        text = str(given or otherwise)
        return call_id(text) if support.dialect.needs_short_ids and not re.fullmatch(r"\w{9}", text) else text

    open_ids: deque[str] = deque()
    for index, message in enumerate(messages):
        if "tool_calls" in message:
            where = f"messages[{index}].tool_calls"
            if not isinstance(calls := message["tool_calls"], list):
                raise InputError(f"{where} must be a list, not {reprlib.repr(calls)}")
            message["tool_calls"] = [
                {
                    "function": _function(call, f"{where}[{at}]", support),
                    "id": usable(call.get("id"), call_id(f"{index} {at}")),
                    "type": "function",
                }
                for at, call in enumerate(calls)
            ]
            open_ids = deque(call["id"] for call in message["tool_calls"])
        elif message["role"] == "tool":
            next_open = open_ids.popleft() if open_ids else call_id(str(index))
            message["tool_call_id"] = usable(message.get("tool_call_id"), next_open)
    return messages


def _function(call: object, where: str, support: ToolSupport) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        shape = "{'id': ..., 'function': {'name': ..., 'arguments': ...}}"
        raise InputError(f"{where} must be like {shape}, not {reprlib.repr(call)}")
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = checked_value(_parsed(arguments), f"{where}.function.arguments")
    elif not isinstance(arguments, dict):
        raise InputError(f"{where}.function.arguments must be a mapping or JSON, not {arguments!r:.40}")
    as_text = support.wants_arguments_as_text or not support.writes_calls
    return {
        "name": function["name"],
        "arguments": json.dumps(arguments, ensure_ascii=False) if as_text else arguments,
    }


def _parsed(text: str) -> dict[str, Any]:
    """A call that was cut off must not end the conversation, so its text stays in view as it is."""
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) else {"arguments": text}


def _one_call_at_a_time(messages: list[Message]) -> list[Message]:
    """A message with several calls becomes one for each, with that call's result after it."""
    groups: list[list[Message]] = []
    by_id: dict[str, list[Message]] = {}
    for message in messages:
        if calls := message.get("tool_calls"):
            bare = {"role": message["role"], "content": NoContent()}
            own_groups = [
                [(bare if at else message) | {"tool_calls": [call]}] for at, call in enumerate(calls)
            ]
            by_id = {call["id"]: group for call, group in zip(calls, own_groups, strict=True)}
            groups += own_groups
        elif message["role"] == "tool" and message["tool_call_id"] in by_id:
            by_id[message["tool_call_id"]].append(message)
        else:
            groups.append([message])
    return [message for group in groups for message in group]


def _with_calls_as_text(message: Message, support: ToolSupport) -> Message:
    if not (calls := message.pop("tool_calls", None)):
        return message
    text = support.dialect.written(
        (call["function"]["name"], call["function"]["arguments"]) for call in calls
    )
    return message | {"content": joined([message["content"], "\n" if message["content"] else "", text])}


def _with_results_from_the_user(messages: list[Message]) -> list[Message]:
    """Many templates insist that roles alternate, so results and a question after them become one message."""
    turns: list[tuple[Message, list[str]]] = []
    after_result = False
    for message in messages:
        is_result, content = message["role"] == "tool", [message["content"]]
        if is_result:
            message = {"role": own("user")}
            content = [own("<tool_response>\n"), *content, own("\n</tool_response>")]
        if after_result and message["role"] == "user":
            turns[-1][1].extend(["\n", *content])
        else:
            turns.append((message, content))
        after_result = is_result
    return [message | {"content": joined(content)} for message, content in turns]
