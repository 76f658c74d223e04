"""Each kind of recurrent layer, on random inputs."""

import numpy as np

from puna.graph.mixing import convolve, recur
from puna.graph.tensor import constant
from tests.kernels.harness import given
from tests.tensors import stored

COUNT, HEADS = 40, 4


def random_recurrence(kind, size):
    rng = np.random.default_rng(size)

    def normal(width):
        return given(rng.standard_normal((COUNT, width)) / 2)

    def shares(width):
        return given(rng.uniform(0, 1, (COUNT, width)))

    if kind == "convolution":
        return convolve(normal(9 * size), stored(rng.standard_normal((9 * size, 2 + size % 3))))
    keys = normal(2 * 7), normal(2 * 7), normal(HEADS * size)
    if kind == "bonus":
        return recur(*keys, shares(HEADS * 7), HEADS, 2, bonus=constant(rng.standard_normal(HEADS * 7)))
    rate = shares(HEADS) if kind == "delta" else None
    return recur(*keys, shares(HEADS), HEADS, 2, rate=rate, keys_take_turns=kind == "delta")
