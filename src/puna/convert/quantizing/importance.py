"""An importance matrix, matched with the model that it is meant for."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from puna.convert.quantizing.mixes import layer_of
from puna.errors import InputError
from puna.formats.blocks import BlockFormat
from puna.formats.importance import read_importance
from puna.formats.metadata import Metadata
from puna.formats.reader import GGUFFile

logger = logging.getLogger(__name__)
Importance = dict[str, NDArray[np.float32]]

# A table is only looked up, and an output is measured only on request.
_OPTIONAL = ("token_embd.weight", "per_layer_token_embd.weight", "output.weight")


def importance_for(file: GGUFFile, path: Path) -> Importance:
    """By tensor, with one row for all of it or one for each expert."""
    matched = {}
    for name, means in read_importance(path).items():
        if name not in file.tensors:
            if name in _OPTIONAL:
                continue
            raise InputError(f"{path} is for another model: this one has no tensor {name!r:.100}")
        *stack, columns = file.tensors[name].shape
        if means.size not in (columns, math.prod(stack[:-1]) * columns):
            raise InputError(
                f"{path} is for another model: it has {means.size} numbers for {name}, "
                f"whose shape is {(*stack, columns)}"
            )
        matched[name] = means.reshape(-1, columns)
    measured, depth = max(map(layer_of, matched), default=-1) + 1, _depth(file.metadata)
    if 0 < measured < depth:
        raise InputError(f"{path} is for another model: it has {measured} of this one's {depth} layers")
    return matched


def _depth(metadata: Metadata) -> int:
    """Without the last layers that only draft tokens, since no measurement runs them."""
    prefix = metadata.text("general.architecture", "")
    return metadata.integer(f"{prefix}.block_count", 0) - metadata.integer(
        f"{prefix}.nextn_predict_layers", 0
    )


def check_coverage(importance: Importance, formats: Mapping[str, BlockFormat]) -> None:
    lacking = [
        name for name, each in formats.items() if each.columns > 1 and name not in (*importance, *_OPTIONAL)
    ]
    for name in lacking:
        if formats[name].name == "IQ2_XXS":
            raise InputError(f"IQ2_XXS needs an importance matrix that has {name}")
    if importance and lacking:
        more = f" and {len(lacking) - 1} more" if lacking[1:] else ""
        logger.warning("The importance matrix lacks %s%s, whose columns will count alike", lacking[0], more)
