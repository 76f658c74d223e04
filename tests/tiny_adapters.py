"""Random adapters for tiny models."""

import numpy as np

from puna.formats.adapters import write_adapter
from puna.formats.reader import read_gguf


def random_factors(model, rank=4, seed=0):
    """For every plain matrix but the embedding."""
    rng = np.random.default_rng(seed)
    return {
        name: (rng.normal(0, 0.1, (rank, tensor.shape[1])), rng.normal(0, 0.1, (tensor.shape[0], rank)))
        for name, tensor in read_gguf(model).tensors.items()
        if len(tensor.shape) == 2 and "embd" not in name
    }


def write_random_adapter(path, model, rank=4, seed=0, alpha=6.0):
    architecture = read_gguf(model).metadata["general.architecture"]
    write_adapter(path, architecture, alpha, random_factors(model, rank, seed))
    return path
