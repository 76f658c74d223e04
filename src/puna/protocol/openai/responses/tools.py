"""The kinds of tool, all shown to the model as functions."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pydantic import Field

from puna.errors import UnsupportedError
from puna.protocol.conversation import function_tool, paragraphs
from puna.protocol.endpoint import Json
from puna.protocol.requests import Many, Shape

# A custom tool takes free text, which becomes a function's one argument.
_TEXT_INPUT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class InputFormat(Shape):
    syntax: str = ""
    definition: str = ""


class Tool(Shape):
    type: str
    name: str = ""
    description: str = ""
    parameters: dict[str, Any] | None = None
    strict: bool = False
    format: InputFormat = InputFormat()
    tools: Many["Tool"] = Field(default_factory=list)  # Those of a namespace.

    def offers(self, namespace: str = "") -> Iterator["Offer"]:
        """Built-in tools give none. Agents list them unasked, and work without them."""
        if self.type in ("function", "custom"):
            yield Offer(self, namespace)
        elif self.type == "namespace":
            for tool in self.tools:
                yield from tool.offers(self.name)


class Offer(NamedTuple):
    tool: Tool
    namespace: str

    @property
    def name(self) -> str:
        return qualified(self.namespace, self.tool.name)

    def function(self) -> Json:
        tool, rules = self.tool, self.tool.format
        if tool.type == "function":
            return function_tool(self.name, tool.description, tool.parameters, strict=tool.strict)
        grammar = rules.definition and f"The input follows this {rules.syntax} grammar:\n{rules.definition}"
        return function_tool(self.name, paragraphs([tool.description, grammar]), _TEXT_INPUT, strict=True)


class ToolChoice(Shape):
    type: str
    name: str = ""
    namespace: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: Many["ToolChoice"] = Field(default_factory=list)

    def allows(self, offer: Offer) -> bool:
        return self.type != "allowed_tools" or any(each._means(offer) for each in self.tools)

    def option(self, offers: list[Offer]) -> str | Json:
        if self.type == "allowed_tools":
            return self.mode
        if self.type not in ("function", "custom"):
            raise UnsupportedError(f"tool_choice demands {self.type!r:.60}, but there are no built-in tools")
        name = next((offer.name for offer in offers if self._means(offer)), self.name)
        return {"type": "function", "function": {"name": name}}

    def _means(self, offer: Offer) -> bool:
        meant = offer.namespace if self.type == "namespace" else offer.name
        return qualified(self.namespace, self.name) == meant


def qualified(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name
