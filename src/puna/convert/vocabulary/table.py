"""The tokens of a vocabulary on their way into a file."""

import logging
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from puna.convert.settings import Settings
from puna.errors import ModelFileError
from puna.tokenizers.vocabulary import TokenType

logger = logging.getLogger(__name__)

# Publishers often forget to flag these, and a user's text could then pose as one.
_LOOKS_SPECIAL = re.compile(r"<[|｜].+[|｜]>")


class Token(NamedTuple):
    text: str
    type: TokenType
    score: float = 0.0


@dataclass
class TokenTable:
    tokens: dict[int, Token]
    keys: dict[str, Any]  # The scheme's own, under `tokenizer.ggml`.
    # The tokens that the tokenizer puts around every text, where its file says.
    before: list[str] | None = None
    after: list[str] = field(default_factory=list)
    # The ids that its file gives roles, by GGUF's names for those.
    roles: dict[str, int] = field(default_factory=dict)

    def add(self, id: int, text: str, special: bool) -> None:
        """A token that is matched whole, ahead of any merging."""
        if id in self.tokens and self.tokens[id].type in (TokenType.UNKNOWN, TokenType.BYTE):
            return
        if special or _LOOKS_SPECIAL.fullmatch(text):
            self.tokens[id] = Token(text, TokenType.CONTROL)
        else:
            plain = text.replace("▁", " ") if self.keys["model"] == "llama" else text
            self.tokens[id] = Token(plain, TokenType.USER_DEFINED)

    def fit(self, size: int) -> None:
        """Leave exactly the ids from 0 to `size` - 1, in order."""
        for id, token in self.tokens.items():
            if 0 <= id < size:
                continue
            if token.type not in (TokenType.CONTROL, TokenType.USER_DEFINED):
                raise ModelFileError(f"the tokenizer has the id {id}, but the model has only {size} tokens")
            logger.warning("the added token %r has no embedding, so it is left out", token.text)
        if size > 2 * len(self.tokens) + 65536:
            raise ModelFileError(
                f"config.json counts {size} tokens, but the tokenizer has {len(self.tokens)}"
            )
        self.tokens = {id: self.tokens.get(id) or Token(f"[PAD{id}]", TokenType.UNUSED) for id in range(size)}

    def metadata(self) -> dict[str, Any]:
        texts, types, scores = zip(*self.tokens.values(), strict=True)
        keys = self.keys | {"tokens": list(texts), "token_type": np.array(types, np.int32)}
        return keys | {"scores": np.array(scores, np.float32)} if keys["model"] in ("llama", "t5") else keys


def token_ids(model: Settings) -> dict[str, int]:
    """The `vocab` of a tokenizer.json's model."""
    ids = model.get("vocab")
    if (
        not isinstance(ids, dict)
        or set(map(type, ids.values())) != {int}
        or len(set(ids.values())) < len(ids)
    ):
        raise ModelFileError("tokenizer.json's vocab must give each token an id of its own")
    return ids


def character_map_keys(rules: bytes) -> dict[str, Any]:
    return {"precompiled_charsmap": np.frombuffer(rules, np.uint8)} if rules else {}
