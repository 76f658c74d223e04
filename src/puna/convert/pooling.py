"""How a sentence-transformers checkpoint makes one vector of a text's states."""

import json

from puna.convert.checkpoint import Checkpoint
from puna.convert.settings import Settings
from puna.errors import ModelFileError, UnsupportedError
from puna.formats.checkpoints import MODULES, POOLING

# GGUF's number for each mode, under its name in the library's newer and older files.
_TYPES = {"mean": 1, "mean_tokens": 1, "cls": 2, "cls_token": 2, "lasttoken": 3}


def pooling_metadata(checkpoint: Checkpoint) -> dict[str, int]:
    for module in _modules(checkpoint):
        if (kind := module.text("type").rpartition(".")[2]) not in ("Transformer", "Pooling", "Normalize"):
            raise UnsupportedError(f"{MODULES} has a {kind!r:.40} module, for which GGUF has no place")
    if POOLING not in checkpoint.files:
        return {}
    settings, prefix = checkpoint.settings(POOLING), "pooling_mode_"
    modes = [key.removeprefix(prefix) for key in settings if key.startswith(prefix) and settings.flag(key)]
    modes += [settings.text("pooling_mode")] if "pooling_mode" in settings else []
    if len(modes) != 1 or modes[0] not in _TYPES:
        raise UnsupportedError(f"{POOLING} pools by {modes!r:.80}, but GGUF has only mean, CLS and last")
    return {"pooling_type": _TYPES[modes[0]]}


def _modules(checkpoint: Checkpoint) -> list[Settings]:
    try:
        modules = json.loads(checkpoint.text(MODULES)) if MODULES in checkpoint.files else []
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"{MODULES} is not valid JSON: {error}") from None
    return Settings({"list": modules}, MODULES).sections("list")
