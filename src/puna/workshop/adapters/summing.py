"""A tensor plus its adapters' changes.

It is a graph whose tokens are row numbers, so that the kernels of inference decode, multiply and add.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from puna.backends.cpu.plan import Plan
from puna.backends.cpu.settings import Settings
from puna.formats.adapters import Adapter, is_embedding
from puna.formats.tensor import StoredTensor
from puna.graph.batch import Chunk, pages_for
from puna.graph.tensor import Tensor, embed
from puna.jit import host

STEP_ROWS = 256


def changed_rows(
    tensor: StoredTensor, adapters: Sequence[tuple[Adapter, float]], threads: int
) -> Iterator[StoredTensor]:
    """In order, a few at a time. Each run is overwritten by the next."""
    pages = pages_for(STEP_ROWS)
    settings = Settings(isa=host.selected(), threads=threads, max_tokens=STEP_ROWS, page_count=pages)
    for expert in range(math.prod(tensor.shape[:-2])):
        merged = embed(matrix := _matrix(tensor, expert))
        for adapter, scale in adapters:
            merged += _change(adapter, scale, tensor.name, expert)
        with closing(Plan({"rows": merged}, settings)) as plan:
            for start in range(0, matrix.shape[0], STEP_ROWS):
                rows = range(start, min(start + STEP_ROWS, matrix.shape[0]))
                yield StoredTensor.of(tensor.name, plan.run([Chunk(rows, rows, 0, range(pages), 0)]))


def _change(adapter: Adapter, scale: float, name: str, expert: int) -> Tensor:
    a, b = (_matrix(factor, expert) for factor in adapter.factors[name])
    by_row, by_column = (a, b) if is_embedding(name) else (b, StoredTensor.of(a.name, a.to_floats().T))
    return (embed(by_row) * (scale * adapter.gain(name))).matmul(by_column)


def _matrix(tensor: StoredTensor, expert: int) -> StoredTensor:
    """One of a stack. Any other tensor is its own only one."""
    rows, columns = (1, *tensor.shape)[-2:]
    return replace(replace(tensor, shape=(-1, rows, columns)).part(expert, expert + 1), shape=(rows, columns))
