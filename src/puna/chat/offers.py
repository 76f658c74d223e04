"""The tools of one turn: what the model is shown, and what its calls are held to."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from puna.chat.layout import Schemas
from puna.chat.prompting import Tools
from puna.errors import InputError
from puna.options.chat import ChatOptions
from puna.tokenizers import Tokenizer

if TYPE_CHECKING:
    from puna.chat.dialects.dialect import Dialect


def offered(options: ChatOptions) -> Tools:
    """The tools that the prompt describes. A model that may call none is told of none."""
    tools = options.tools or ()
    names = [tool["function"]["name"] for tool in tools]
    if options.must_call and not tools:
        raise InputError("tool_choice demands a call, but there are no tools")
    if options.named_tool not in (None, *names):
        known = ", ".join(names)
        raise InputError(
            f"tool_choice names the unknown tool {options.named_tool!r:.80}; the tools are {known:.400}"
        )
    return () if options.tool_choice == "none" else list(map(_as_shown, tools))


def loose_names(options: ChatOptions) -> frozenset[str]:
    return frozenset(tool["function"]["name"] for tool in options.tools or () if _is_loose(tool))


def enforceable(tokenizer: Tokenizer, dialect: "Dialect", schemas: Schemas, loose: frozenset[str]) -> Schemas:
    """The schemas of the `loose` tools give up what cannot be enforced."""
    from puna.chat.rules import Rules  # Plain chat never needs this.

    return Schemas(
        (name, dialect.enforceable(Rules(tokenizer), schema) if name in loose else schema)
        for name, schema in schemas.items()
    )


def _is_loose(tool: Mapping[str, Any]) -> bool:
    return tool["function"].get("strict") is False


def _as_shown(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """The server marks tools as loose, and that must not change the prompt."""
    if not _is_loose(tool):
        return tool
    return {**tool, "function": {key: value for key, value in tool["function"].items() if key != "strict"}}
