"""Which model an adapter or a control vector was made for.

Its norms tell. Converting and quantizing keep them as F32, while training all weights changes them.
"""

import hashlib
import logging

from puna.formats.reader import GGUFFile

logger = logging.getLogger(__name__)

_NORMS, _NAME = "puna.base_model.norms_sha256", "general.base_model.0.name"


def marks_of(model: GGUFFile) -> dict[str, str | int]:
    """The keys for a file that is made for it."""
    name = model.metadata.text("general.name", model.path.stem)
    return {_NORMS: _digest(model), "general.base_model.count": 1, _NAME: name}


def warn_if_made_for_another(file: GGUFFile, model: GGUFFile) -> None:
    """It is no error, since such files often serve a model's fine-tunes too."""
    if _NORMS in file.metadata and file.metadata.text(_NORMS) != _digest(model):
        logger.warning(
            "%s was made for %.100r, whose weights are not those of %s. It may work badly or not at all",
            file.path, file.metadata.text(_NAME, "another model"), model.path.name,
        )  # fmt: skip


def _digest(model: GGUFFile) -> str:
    """Users' files hold it, so it must never change."""
    norms = (tensor for name, tensor in sorted(model.tensors.items()) if name.endswith("_norm.weight"))
    return hashlib.sha256(b"".join(norm.to_floats().tobytes() for norm in norms)).hexdigest()
