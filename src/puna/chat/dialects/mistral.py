"""Mistral's models: a JSON list up to Nemo, and control tokens from Small 3.2 on."""

from puna.chat.dialects.dialect import Dialect

MISTRAL_NEMO = Dialect(
    opening="[TOOL_CALLS] [",
    heads=('{"name": "$name", "arguments": ',),
    tails=(', "id": "$id"}', "}"),
    separator=", ",
    closing="]",
    needs_short_ids=True,
)

MISTRAL = Dialect(
    opening="[TOOL_CALLS]",
    heads=("$name[CALL_ID]$id[ARGS]", "$name[ARGS]"),
    separator="[TOOL_CALLS]",
    needs_short_ids=True,
)
