"""A checkpoint's tokenizer, as GGUF's `tokenizer.*` keys."""

import logging
from typing import Any

from puna.convert.checkpoint import Checkpoint
from puna.convert.vocabulary.special import chat_templates, special_tokens
from puna.convert.vocabulary.table import TokenTable
from puna.convert.vocabulary.tokenizer_json import read_tokenizer_json
from puna.convert.vocabulary.tokenizer_model import read_tokenizer_model
from puna.convert.vocabulary.vocab_and_merges import has_vocab_and_merges, read_vocab_and_merges
from puna.errors import ModelFileError, UnsupportedError
from puna.formats.checkpoints import T5_VOCABULARY

logger = logging.getLogger(__name__)


def vocabulary_metadata(checkpoint: Checkpoint, size: int) -> dict[str, Any]:
    """`size` is the count of the embedding's rows, which GGUF's list of tokens must equal."""
    settings = checkpoint.settings("tokenizer_config.json")
    if "tokenizer.json" in checkpoint.files:
        table = read_tokenizer_json(checkpoint.settings("tokenizer.json"))
    elif model := checkpoint.files.get("tokenizer.model") or checkpoint.files.get(T5_VOCABULARY):
        table = read_tokenizer_model(model.read_bytes())
        _add_sentinels(table, settings.size("extra_ids", 0, least=0, most=65536))
    elif has_vocab_and_merges(checkpoint, settings):
        table = read_vocab_and_merges(checkpoint)
    elif settings or checkpoint.files.keys() & {"vocab.json", "vocab.txt", "tekken.json"}:
        raise UnsupportedError(
            "the checkpoint's tokenizer has no tokenizer.json or tokenizer.model to convert"
        )
    else:
        logger.warning("the checkpoint has no tokenizer, so the model will take and give only token ids")
        return {"tokenizer.ggml.model": "none"}

    decoder = settings.section("added_tokens_decoder")
    for key in decoder:
        if not key.isdecimal():
            raise ModelFileError(f"{decoder.origin} has {key!r} where a token id belongs")
        added = decoder.section(key)
        table.add(int(key), added.text("content"), added.flag("special", False))
    listed = checkpoint.settings("added_tokens.json")
    for text in listed:
        if listed.integer(text) not in table.tokens:
            table.add(listed.integer(text), text, special=False)
    if table.keys["model"] == "llama" and "add_prefix_space" in settings:
        table.keys["add_space_prefix"] = settings.flag("add_prefix_space")

    table.fit(size)
    keys = special_tokens(checkpoint, table) | table.metadata()
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | chat_templates(checkpoint)


def _add_sentinels(table: TokenTable, count: int) -> None:
    """T5's stand for missing spans. They follow its pieces, and count down."""
    for id, number in enumerate(reversed(range(count)), len(table.tokens)):
        table.add(id, f"<extra_id_{number}>", special=True)
