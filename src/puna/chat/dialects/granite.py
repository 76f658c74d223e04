"""Granite 3: a control token, then a JSON list. The template describes tools, but writes no calls."""

from puna.chat.dialects.dialect import Dialect

GRANITE = Dialect(
    opening="<|tool_call|>[",
    heads=('{"name": "$name", "arguments": ',),
    tails=("}",),
    separator=", ",
    closing="]",
)
