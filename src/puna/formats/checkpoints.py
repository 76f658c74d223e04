"""The files of a Hugging Face checkpoint, and the GGUF types that one converts to."""

from typing import Literal, get_args

FileType = Literal["f32", "f16", "bf16", "q8_0"]
FILE_TYPES: tuple[FileType, ...] = get_args(FileType)

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
# Everything that a conversion reads, apart from the weights.
SETTINGS_FILES = (
    CONFIG,
    WEIGHT_INDEX,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
