"""The two files that PEFT saves, and those of its variants that are no plain LoRA."""

import json
import logging
import re
from itertools import filterfalse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from puna.convert.checkpoint import FLOAT_TYPES, open_safetensors
from puna.convert.settings import Settings
from puna.errors import ModelFileError, ModelNotFoundError, UnsupportedError

logger = logging.getLogger(__name__)

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_VARIANTS = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "BD-LoRA",
    "alora_invocation_tokens": "activated LoRA",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
    "layer_replication": "repeating layers",
    "modules_to_save": "replacing whole modules",
}
_CHANGING_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
# A name such as q_proj selects these too, in a model that also sees.
_FOR_IMAGES = re.compile(r"\.(vision_tower|multi_modal_projector)\.")


def read_config(folder: Path) -> Settings:
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise ModelNotFoundError(f"{folder} is not the folder of a PEFT adapter: it has no {name}")
    try:
        config = Settings(json.loads((folder / CONFIG).read_bytes()), CONFIG)
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"{CONFIG} is not valid JSON: {error}") from None
    if (kind := config.text("peft_type", "LORA")) != "LORA":
        raise UnsupportedError(f"the adapter's peft_type is {kind!r:.80}, but Puna converts only LORA")
    for key, variant in _VARIANTS.items():
        if config.get(key):
            raise UnsupportedError(f"{variant} ({key}) has no form in a GGUF adapter; merge it with PEFT")
    if (start := str(config.get("init_lora_weights")).lower()).startswith(_CHANGING_THE_BASE):
        raise UnsupportedError(
            f"{start:.80} changed the base model's weights too; merge the adapter with PEFT"
        )
    return config


def alpha_of(config: Settings, module: str) -> float:
    """The first pattern that matches the end of its name decides."""
    alphas = config.section("alpha_pattern")
    for pattern in alphas:
        try:
            if re.match(rf"(.*\.)?({pattern})$", module):
                return alphas.positive(pattern)
        except re.error as error:
            raise ModelFileError(f"{alphas.origin} has the bad pattern {pattern!r:.80}: {error}") from None
    return config.positive("lora_alpha")


def read_factors(folder: Path) -> dict[str, tuple[NDArray[np.float32], NDArray[np.float32]]]:
    """A and B, by their module's name, as PEFT has them."""
    tensors, factors = _read_tensors(folder / WEIGHTS), {}
    if any(map(_FOR_IMAGES.search, tensors)):
        logger.warning("The adapter's changes to the parts that read images are left out")
    for name in filterfalse(_FOR_IMAGES.search, tensors):
        if not (found := re.fullmatch(r"(.+)(\.lora_(?:embedding_)?)[AB]((?:\.weight)?)", name)):
            raise UnsupportedError(
                f"the adapter's tensor {name!r:.200} is not a LoRA factor; merge the adapter with PEFT"
            )
        a, b = (tensors.get(found[1] + found[2] + letter + found[3]) for letter in "AB")
        if a is None or b is None or not (a.ndim == b.ndim == 2 and len(a) == b.shape[1] > 0):
            raise ModelFileError(f"{WEIGHTS}: {found[1]!r:.200} lacks two factors that fit each other")
        if not np.isfinite(tensors[name]).all():
            raise ModelFileError(f"{WEIGHTS}: tensor {name!r:.200} holds NaN or infinity")
        factors[found[1]] = a, b
    if not factors:
        raise ModelFileError(f"{WEIGHTS} has no tensors for the language model")
    return factors


def _read_tensors(path: Path) -> dict[str, NDArray[np.float32]]:
    with open_safetensors(path) as file:
        # Beside an adapted embedding or lm_head, PEFT saves a copy of the frozen one.
        names = [name for name in file.keys() if not name.endswith(".base_layer.weight")]  # noqa: SIM118
        if others := {file.get_slice(name).get_dtype() for name in names} - set(FLOAT_TYPES):
            raise UnsupportedError(f"{path}: it has {min(others)} tensors, but Puna converts only floats")
        return {name: file.get_tensor(name).astype(np.float32) for name in names}
