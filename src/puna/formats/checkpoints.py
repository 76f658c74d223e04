"""The files of a Hugging Face checkpoint, and the GGUF type that one converts to by default."""

import json
from collections.abc import Callable
from pathlib import Path

from puna.formats.file_types import FileType

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
MODULES, POOLING = "modules.json", "1_Pooling/config.json"  # sentence-transformers adds these.
# Everything that a conversion reads, apart from the weights.
SETTINGS_FILES = (
    CONFIG,
    WEIGHT_INDEX,
    MODULES,
    POOLING,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
PLAIN_VOCABULARY = ("vocab.json", "merges.txt")
T5_VOCABULARY = "spiece.model"


def settings_files(has: Callable[[str], bool]) -> list[str]:
    """Those that a checkpoint has. The other vocabularies are read only for want of a tokenizer.json."""
    return list(
        filter(has, SETTINGS_FILES + (() if has("tokenizer.json") else (*PLAIN_VOCABULARY, T5_VOCABULARY)))
    )


def default_file_type(config: Path) -> FileType:
    """Encoders are small, and eight bits would move their vectors noticeably."""
    try:
        family = json.loads(config.read_bytes())["model_type"]
    except (ValueError, RecursionError, LookupError, TypeError):  # The conversion will say what is wrong.
        family = None
    return "f16" if family in ("bert", "roberta", "xlm-roberta") else "q8_0"
