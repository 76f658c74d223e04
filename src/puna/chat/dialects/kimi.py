"""Kimi K2: a section of calls, each numbered within the conversation."""

from puna.chat.dialects.dialect import Dialect

KIMI = Dialect(
    triggers=("<|tool_calls_section_begin|>",),
    heads=("<|tool_call_begin|>functions.$name:$number<|tool_call_argument_begin|>",),
    tails=("<|tool_call_end|>",),
    separator="",
    closing="<|tool_calls_section_end|>",
)
