"""The weights that are trained, with their gradients and AdamW's moments."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.machine import allocate, available_memory
from puna.errors import OutOfMemoryError
from puna.formats.tensor import StoredTensor
from puna.kernels.tasks import rounded_up
from puna.kernels.training.adamw import SHARE

Array: TypeAlias = NDArray[np.float32]


def require_memory(size: int, purpose: str) -> None:
    if size > (available := available_memory()):
        raise OutOfMemoryError(
            f"{purpose} needs {size / 1e6:,.0f} MB, and {available / 1e6:,.0f} MB are free"
        )


class Parameters:
    """Four flat arrays of one layout. A graph marks a tensor as trained by reading it from here."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes, self._starts, size = shapes, dict[str, int](), 0
        self.decaying_shares = 0  # Matrices come first, since only they decay.
        for name in sorted(shapes, key=lambda name: len(shapes[name]) < 2):
            self._starts[name], size = size, size + rounded_up(math.prod(shapes[name]), SHARE)
            if len(shapes[name]) >= 2:
                self.decaying_shares = size // SHARE
        self.size_bytes = 4 * 4 * size
        require_memory(self.size_bytes, "training these weights")
        self.weights, self.gradients, self.means, self.squares = (
            allocate(4 * size).view(np.float32) for _ in range(4)
        )

    def named(self, flat: Array) -> dict[str, Array]:
        """Views of one of the four arrays."""
        return {name: self._view(flat, name) for name in self.shapes}

    def tensor(self, name: str) -> StoredTensor:
        return StoredTensor.of(name, self._view(self.weights, name))

    def gradient_of(self, tensor: StoredTensor) -> Array | None:
        """For a trained tensor or any part of one, and otherwise None."""
        start = (tensor.data.ctypes.data - self.weights.ctypes.data) // 4
        return self.gradients[start:][: math.prod(tensor.shape)] if 0 <= start < self.weights.size else None

    def _view(self, flat: Array, name: str) -> Array:
        return flat[self._starts[name] :][: math.prod(self.shapes[name])].reshape(self.shapes[name])
