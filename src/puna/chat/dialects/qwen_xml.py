"""Qwen3-Coder and Qwen3.5: a tag for the function, and one for each parameter."""

from puna.chat.arguments import xml_tags
from puna.chat.dialects.dialect import Dialect

QWEN_XML = Dialect(
    triggers=("<tool_call>",),
    heads=("\n<function=$name>",),
    syntax=xml_tags,
    tails=("\n</function>\n</tool_call>",),
    separator="\n<tool_call>",
)
