"""Random adapters for tiny models."""

import numpy as np

from puna.formats.adapters import EMBEDDING, write_adapter
from puna.formats.reader import read_gguf


def random_factors(model, rank=4, seed=0, embedding=False):
    """For every matrix and stack of experts."""
    rng, factors = np.random.default_rng(seed), {}
    for name, tensor in read_gguf(model).tensors.items():
        if len(tensor.shape) > 1 and ("embd" not in name or (embedding and name == EMBEDDING)):
            *experts, rows, columns = tensor.shape
            a, b = rng.normal(0, 0.1, (*experts, rank, columns)), rng.normal(0, 0.1, (*experts, rows, rank))
            factors[name] = (10 * b, a.T) if name == EMBEDDING else (a, b)
    return factors


def product(name, a, b):
    return a @ b.T if name == EMBEDDING else b @ a


def write_random_adapter(path, model, rank=4, seed=0, alpha=6.0, embedding=False):
    architecture = read_gguf(model).metadata["general.architecture"]
    write_adapter(path, architecture, alpha, random_factors(model, rank, seed, embedding))
    return path
