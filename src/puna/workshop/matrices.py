"""Arithmetic on whole matrices, by the kernels of inference: a graph's tokens are taken as row numbers."""

from collections.abc import Iterator
from contextlib import closing
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu.plan import Plan
from puna.backends.cpu.settings import Settings
from puna.formats.tensor import StoredTensor
from puna.graph.batch import Chunk, pages_for
from puna.graph.tensor import Tensor, embed
from puna.jit import host

Floats: TypeAlias = NDArray[np.float32]

STEP_ROWS = 256
MOST_SQUARINGS = 20  # Axes that this power cannot part are equally good.


def rows_of(matrix: Tensor, count: int, threads: int) -> Iterator[Floats]:
    """In order, a few at a time. Each run is overwritten by the next."""
    pages = pages_for(STEP_ROWS)
    settings = Settings(isa=host.selected(), threads=threads, max_tokens=STEP_ROWS, page_count=pages)
    with closing(Plan({"rows": matrix}, settings)) as plan:
        for start in range(0, count, STEP_ROWS):
            rows = range(start, min(start + STEP_ROWS, count))
            yield plan.run([Chunk(rows, rows, 0, range(pages), 0)])


def principal_axis(points: Floats, threads: int) -> Floats:
    """Through the origin, with any length and sign. Not all points may be 0.

    Squaring their Gram matrix again and again leaves only its first eigenvector in its rows.
    """
    are_few = len(points) < points.shape[1]
    gram = _times_transpose(points if are_few else points.T, threads)
    for _ in range(MOST_SQUARINGS):
        gram = _times_transpose(gram / gram.trace(), threads)
        if gram.trace() > 0.9999:  # The eigenvalues' sum was 1. Their squares' is too, once one is left.
            break
    first: Floats = gram[gram.diagonal().argmax()]
    return np.asarray((first[:, None] * points).sum(0)) if are_few else first


def _times_transpose(values: Floats, threads: int) -> Floats:
    matrix = StoredTensor.of("matrix", values)
    runs = rows_of(embed(matrix).matmul(matrix), len(values), threads)
    return np.concatenate([rows.copy() for rows in runs])
