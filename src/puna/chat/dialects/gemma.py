"""Gemma 4: a call between control tokens, with arguments in a syntax of its own."""

from puna.chat.arguments import bare_keys
from puna.chat.dialects.dialect import Dialect

GEMMA = Dialect(
    triggers=("<|tool_call>",),
    heads=("call:$name",),
    syntax=bare_keys,
    tails=("<tool_call|>",),
    separator="<|tool_call>",
)
