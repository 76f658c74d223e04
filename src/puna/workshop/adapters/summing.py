"""A tensor plus its adapters' changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from puna.formats.adapters import Adapter, is_embedding
from puna.formats.tensor import StoredTensor
from puna.graph.tensor import Tensor, embed
from puna.workshop.matrices import rows_of


def changed_rows(
    tensor: StoredTensor, adapters: Sequence[tuple[Adapter, float]], threads: int
) -> Iterator[StoredTensor]:
    """In order, a few at a time. Each run is overwritten by the next."""
    for expert in range(math.prod(tensor.shape[:-2])):
        merged = embed(matrix := _matrix(tensor, expert))
        for adapter, scale in adapters:
            merged += _change(adapter, scale, tensor.name, expert)
        for rows in rows_of(merged, matrix.shape[0], threads):
            yield StoredTensor.of(tensor.name, rows)


def _change(adapter: Adapter, scale: float, name: str, expert: int) -> Tensor:
    a, b = (_matrix(factor, expert) for factor in adapter.factors[name])
    by_row, by_column = (a, b) if is_embedding(name) else (b, StoredTensor.of(a.name, a.to_floats().T))
    return (embed(by_row) * (scale * adapter.gain(name))).matmul(by_column)


def _matrix(tensor: StoredTensor, expert: int) -> StoredTensor:
    """One of a stack. Any other tensor is its own only one."""
    rows, columns = (1, *tensor.shape)[-2:]
    return replace(replace(tensor, shape=(-1, rows, columns)).part(expert, expert + 1), shape=(rows, columns))
