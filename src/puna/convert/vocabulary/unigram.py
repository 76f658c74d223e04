"""The unigram vocabulary in a tokenizer.json."""

import base64
from typing import Any

from puna.convert.settings import Settings
from puna.convert.vocabulary.table import Token, TokenTable, character_map_keys
from puna.errors import ModelFileError, UnsupportedError
from puna.tokenizers.scheme import BYTE_TOKENS, SPACE
from puna.tokenizers.vocabulary import TokenType


def read_unigram(model: Settings, steps: list[Settings]) -> TokenTable:
    keys: dict[str, Any] = {"model": "t5", "add_space_prefix": False, "remove_extra_whitespaces": False}
    for step in steps:
        keys |= _keys_of(step)
    byte_tokens = set(BYTE_TOKENS if model.flag("byte_fallback", False) else ())
    entries = model.get("vocab")
    tokens = {}
    for id, entry in enumerate(entries if isinstance(entries, list) else [None]):
        match entry:
            case [str(text), float(score) | int(score)] if abs(score) < 1e38:
                tokens[id] = Token(text, TokenType.BYTE if text in byte_tokens else TokenType.NORMAL, score)
            case _:
                raise ModelFileError("tokenizer.json's vocab must list each token with its score")
    if (unknown := model.integer("unk_id")) not in tokens:
        raise ModelFileError(f"tokenizer.json's unk_id is {unknown}, but it has {len(tokens)} tokens")
    tokens[unknown] = tokens[unknown]._replace(type=TokenType.UNKNOWN)
    return TokenTable(tokens, keys, roles={"unknown": unknown})


def _keys_of(step: Settings) -> dict[str, Any]:
    match dict(step):
        case {"type": "Precompiled"}:
            try:
                return character_map_keys(base64.b64decode(step.text("precompiled_charsmap", "")))
            except ValueError:
                raise ModelFileError("tokenizer.json's precompiled_charsmap is not Base64") from None
        case {"type": "Metaspace"}:
            step.allow_only("replacement", SPACE)
            prepends = step.text("prepend_scheme", "always") != "never"
            return {"add_space_prefix": prepends and step.flag("add_prefix_space", True)}
        # These are how the library restates SentencePiece's one setting.
        case {"type": "WhitespaceSplit" | "Strip"} | {"type": "Replace", "pattern": {"Regex": " {2,}"}}:
            return {"remove_extra_whitespaces": True}
    raise UnsupportedError(f"Puna cannot convert the step {dict(step)!r:.120} of {step.origin}")
