"""Granite 3: a control token, then a JSON list. The template describes tools, but writes no calls."""

from puna.chat.dialects.dialect import Dialect

GRANITE = Dialect(
    triggers=("<|tool_call|>", "<tool_call>"),  # Granite 3.1 spells out the second.
    opening="[",
    heads=('{"name": "$name", "arguments": ',),
    tails=("}",),
    separator=", ",
    closing="]",
)
