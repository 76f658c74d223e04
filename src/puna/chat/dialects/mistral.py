"""Mistral's models: a JSON list up to Nemo, and control tokens from Small 3.2 on."""

from puna.chat.dialects.dialect import Dialect

MISTRAL_NEMO = Dialect(
    triggers=("[TOOL_CALLS]",),
    opening=" [",
    heads=('{"name": "$name", "arguments": ',),
    tails=(', "id": "$id"}', "}"),
    separator=", ",
    closing="]",
    needs_short_ids=True,
)

MISTRAL = Dialect(
    triggers=("[TOOL_CALLS]",),
    heads=("$name[CALL_ID]$id[ARGS]", "$name[ARGS]"),
    separator="[TOOL_CALLS]",
    needs_short_ids=True,
)
