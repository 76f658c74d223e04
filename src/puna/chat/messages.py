"""Checking a conversation, and copying it into the plain data that a template may see."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from puna.chat.origin import own
from puna.errors import InputError, TemplateError

# Some templates spell a control token as '<|' + role + '|>'. Only these roles may complete one.
KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython", "observation")
DEEPEST_VALUE = 64

Message: TypeAlias = dict[str, Any]


class UnfitInputError(TemplateError):
    """The template refuses or trips over this input. It is within its limits, and may well take another."""


class NoContent(str):
    """The content of a message that only calls tools.

    Some templates look for `none` there and others add it to a string, so it passes for both.
    """


def checked_messages(messages: object) -> list[Message]:
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
        raise InputError(f"messages must be a list, not {reprlib.repr(messages)}")
    if not messages:
        raise InputError("messages must not be empty")
    return [_checked_message(message, f"messages[{index}]") for index, message in enumerate(messages)]


def checked_value(value: object, where: str, depth: int = 0) -> Any:
    """A copy in JSON's types alone, so that a template can reach no other object."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # `str()` would give an enum's name.
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if depth == DEEPEST_VALUE:
        raise InputError(f"{where} is nested more than {DEEPEST_VALUE} deep")
    if isinstance(value, list | tuple):
        return [checked_value(item, where, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return {checked_value(key, where): checked_value(value[key], where, depth + 1) for key in value}
    raise InputError(f"{where} must hold only JSON's types, not {reprlib.repr(value)}")


def _checked_message(message: object, where: str) -> Message:
    if not isinstance(message, Mapping):
        raise InputError(f"{where} must be a mapping with a role and content, not {reprlib.repr(message)}")
    copy: Message = checked_value(message, where)
    role, content = copy.get("role"), copy.get("content")
    if not isinstance(role, str) or not role:
        raise InputError(f"{where} needs a role such as 'user', not {reprlib.repr(role)}")
    if role in KNOWN_ROLES:
        copy["role"] = own(role)

    if content is None:
        copy["content"] = NoContent() if copy.get("tool_calls") else ""
    elif isinstance(content, list):
        copy["content"] = "".join(_text_of(part, f"{where}.content[{at}]") for at, part in enumerate(content))
    elif not isinstance(content, str):
        raise InputError(
            f"{where}.content must be a string, a list of text parts or null, not {content!r:.40}"
        )
    return copy


def _text_of(part: object, where: str) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, dict):
        if part.get("type", "text") != "text":
            raise InputError(f"{where} has the type {reprlib.repr(part['type'])}, but only text is supported")
        if isinstance(text := part.get("text"), str):
            return text
    raise InputError(f"{where} must be like {{'type': 'text', 'text': 'Hello'}}, not {reprlib.repr(part)}")
