"""Hermes 2 and 3, Qwen2.5, Qwen3 and Granite 4: a JSON object between tags."""

from puna.chat.dialects.dialect import Dialect

HERMES = Dialect(
    triggers=("<tool_call>",),
    heads=('\n{"name": "$name", "arguments": ',),
    tails=("}\n</tool_call>",),
    separator="\n<tool_call>",
)
