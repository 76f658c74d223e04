"""The files of a Hugging Face checkpoint, and the GGUF types that one converts to."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

from puna.errors import InputError

FileType = Literal["f32", "f16", "bf16", "q8_0"]
FILE_TYPES: tuple[FileType, ...] = get_args(FileType)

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


def file_type_of(name: str) -> FileType:
    """The type that `name` spells, in either case."""
    for each in FILE_TYPES:
        if each == name.lower():
            return each
    raise InputError(f"the type must be one of {', '.join(FILE_TYPES)}, not {name!r}")
