"""For a template that knows no tools: Hermes's tags, which most models have met in their training."""

from puna.chat.dialects.dialect import Dialect

GENERIC = Dialect(
    triggers=("<tool_call>",),
    heads=('\n{"name": "$name", "arguments": ',),
    tails=("}\n</tool_call>",),
    separator="\n<tool_call>",
)
