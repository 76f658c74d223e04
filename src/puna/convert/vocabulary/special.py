"""Which tokens have roles, and the chat templates that use them."""

import logging
from typing import Any

from puna.convert.checkpoint import Checkpoint
from puna.convert.settings import Settings
from puna.convert.vocabulary.table import TokenTable
from puna.errors import UnsupportedError
from puna.tokenizers.special import END_TEXTS, OVERRULED_BY

logger = logging.getLogger(__name__)

# transformers' name for a role, and GGUF's, misspelling and all.
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator", "mask": "mask"}


def special_tokens(checkpoint: Checkpoint, table: TokenTable) -> dict[str, Any]:
    settings, older = (
        checkpoint.settings("tokenizer_config.json"),
        checkpoint.settings("special_tokens_map.json"),
    )
    configs = [checkpoint.settings("generation_config.json"), checkpoint.config]
    ids = {token.text: id for id, token in table.tokens.items()}

    def candidates(role: str) -> list[int]:
        """The tokenizer's choice first, since that is the one that templates print."""
        texts = [_token_text(each, f"{role}_token") for each in (settings, older)]
        numbered = [
            id for each in configs for id in _token_ids(each, f"{role}_token_id") if id in table.tokens
        ]
        return list(dict.fromkeys([ids[text] for text in texts if text in ids] + numbered))

    named = {role: id for role, id in table.roles.items() if id in table.tokens}
    roles = named | {name: found[0] for role, name in _ROLES.items() if (found := candidates(role))}
    # Readers know the usual end tokens by their text. GGUF has two more roles for any others.
    ends = [
        id for id in candidates("eos")[1:] if table.tokens[id].text not in END_TEXTS - OVERRULED_BY.keys()
    ]
    roles |= zip(["eot", "eom"], ends, strict=False)
    for id in ends[2:]:
        logger.warning(
            "GGUF has no room to say that %r ends a reply; use it as a stop text", table.tokens[id].text
        )

    before, after = [ids.get(text) for text in table.before or []], [ids.get(text) for text in table.after]
    if len(before) > 1 and not after:  # As GLM's does.
        logger.warning(
            "GGUF cannot open every text with %s, so a raw prompt must spell them out", table.before
        )
        table.before, before = [], []
    closing = "seperator" if table.keys["model"] == "bert" else "eos"
    if before not in ([], [roles.get("bos", -1)]) or after not in ([], [roles.get(closing, -1)]):
        raise UnsupportedError(
            f"the tokenizer puts {table.before} and {table.after} around a text, not BOS and EOS"
        )
    # A tokenizer.model does not say, and a unigram one is most often T5's.
    closes = table.keys["model"] == "t5" if table.before is None else table.after != []
    return {f"{name}_token_id": id for name, id in roles.items()} | {
        "add_bos_token": "bos" in roles and settings.flag("add_bos_token", table.before != []),
        "add_eos_token": "eos" in roles and settings.flag("add_eos_token", closes),
    }


def chat_templates(checkpoint: Checkpoint) -> dict[str, Any]:
    templates: dict[str, str] = {}
    for settings in map(checkpoint.settings, ["chat_template.json", "tokenizer_config.json"]):
        if isinstance(settings.get("chat_template"), list):
            templates |= {
                each.text("name"): each.text("template") for each in settings.sections("chat_template")
            }
        elif "chat_template" in settings:
            templates["default"] = settings.text("chat_template")
    if "chat_template.jinja" in checkpoint.files:
        templates["default"] = checkpoint.text("chat_template.jinja")
    keys: dict[str, Any] = (
        {"tokenizer.chat_template": templates.pop("default")} if "default" in templates else {}
    )
    if templates:
        keys["tokenizer.chat_templates"] = list(templates)
    return keys | {f"tokenizer.chat_template.{name}": text for name, text in templates.items()}


def _token_text(settings: Settings, key: str) -> str | None:
    return (
        settings.section(key).text("content")
        if isinstance(settings.get(key), dict)
        else settings.text(key, None)
    )


def _token_ids(settings: Settings, key: str) -> list[int]:
    if isinstance(settings.get(key), int):
        return [settings.integer(key)]
    return [int(id) for id in settings.integers(key, ())]
