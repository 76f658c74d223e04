"""From the blocks or items of a request to the messages that templates take."""

from collections.abc import Iterable
from itertools import groupby, takewhile
from typing import Any

from pydantic import BeforeValidator

from puna.protocol.endpoint import Json
from puna.protocol.requests import Shape


class Text(Shape):
    text: str


def of_types(*known: str) -> BeforeValidator:
    """Refuses any other `type` by its name, and not for the fields that it lacks."""

    def checked(given: Any) -> Any:
        if isinstance(given, dict) and (kind := given.get("type")) not in known:
            raise ValueError(f"the type {kind!r:.60} is not supported here, only {', '.join(known)}")
        return given

    return BeforeValidator(checked)


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def text_of(content: str | Iterable[Text]) -> str:
    return content if isinstance(content, str) else paragraphs(part.text for part in content)


def function_tool(name: str, description: str, parameters: Json | None, *, strict: bool) -> Json:
    function = {"name": name, "description": description, **({} if strict else {"strict": False})}
    return {"type": "function", "function": function | ({"parameters": parameters} if parameters else {})}


def thought(text: str) -> Json:
    return {"role": "assistant", "reasoning_content": text}


def tool_call(call_id: str, name: str, arguments: str | Json) -> Json:
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def tool_result(call_id: str, text: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def assembled(fragments: Iterable[Json]) -> list[Json]:
    """Many templates insist that roles alternate, and that the system speaks only at the start.

    Its later words become the user's, since moving them to the start would lose the cached prefix.
    """
    spoken = [each for each in fragments if each["role"] != "system" or each["content"]]
    opening = list(takewhile(lambda each: each["role"] == "system", spoken))
    rest = [each | {"role": "user"} if each["role"] == "system" else each for each in spoken[len(opening) :]]
    messages: list[Json] = []
    for role, run in groupby(opening + rest, lambda each: each["role"]):
        neighbours = list(run)
        messages += neighbours if role == "tool" else [_merged(role, neighbours)]
    return messages


def _merged(role: str, fragments: list[Json]) -> Json:
    parts = {
        "content": paragraphs(each.get("content", "") for each in fragments),
        "reasoning_content": paragraphs(each.get("reasoning_content", "") for each in fragments),
        "tool_calls": [call for each in fragments for call in each.get("tool_calls", ())],
    }
    return {"role": role} | {name: part for name, part in parts.items() if part}
