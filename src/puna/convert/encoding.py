"""From an array of floats to the bytes of a block format, in one call."""

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.convert.quantizing.encoder import Encoder
from puna.convert.weights import as_tensor
from puna.formats.blocks import FORMATS


def encode(tensor: str, values: NDArray[Any], format_name: str) -> NDArray[np.uint8]:
    """`values` are a part of `tensor`, of any float type, whose rows fill whole blocks."""
    with closing(Encoder()) as encoder:
        return np.concatenate(list(encoder.encode(as_tensor(tensor, values), FORMATS[format_name])))
