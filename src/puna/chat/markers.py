"""The tags of a model's markup. One vocabulary has a tag as a control token, and another spells it out."""

import re
from collections.abc import Iterable

from puna.tokenizers import Tokenizer

MARKER = re.compile(r"(<[^<>\s]+>|\[/?[A-Z_]+\])")


def control_token(tokenizer: Tokenizer, marker: str) -> int | None:
    token = tokenizer.token_id(marker)
    return token if token is not None and tokenizer.is_control(token) else None


def control_tokens(tokenizer: Tokenizer, markup: Iterable[str]) -> frozenset[int]:
    found = (control_token(tokenizer, marker) for text in markup for marker in MARKER.findall(text))
    return frozenset(token for token in found if token is not None)
