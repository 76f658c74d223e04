"""The tags of a model's markup. One vocabulary has a tag as a control token, and another spells it out."""

import re
from collections.abc import Iterable

from puna.tokenizers import Tokenizer

MARKER = re.compile(r"(<[^<>\s]+>|\[/?[A-Z_]+\])")
# A model may have been trained on these though its template never writes them.
REPLY_TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
_RESULT_TAGS = ("<tool_response>", "</tool_response>")


def control_token(tokenizer: Tokenizer, marker: str) -> int | None:
    token = tokenizer.token_id(marker)
    return token if token is not None and tokenizer.is_control(token) else None


def control_tokens(tokenizer: Tokenizer, markup: Iterable[str]) -> frozenset[int]:
    found = (control_token(tokenizer, marker) for text in markup for marker in MARKER.findall(text))
    return frozenset(token for token in found if token is not None)


def markup_tokens(tokenizer: Tokenizer, source: str) -> frozenset[int]:
    """The tags that structure a conversation. Other added tokens, such as Gemma's `<table>`, are words."""
    tags = {*MARKER.findall(source), *REPLY_TAGS, *_RESULT_TAGS}
    return frozenset(token for token in map(tokenizer.token_id, tags) if token is not None)
