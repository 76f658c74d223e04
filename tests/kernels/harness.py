"""Runs a graph on generated kernels and on the interpreter."""

import numpy as np

from puna.backends.cpu.plan import Plan
from puna.backends.cpu.settings import Settings
from puna.graph.batch import Chunk, pages_for
from puna.graph.interpreter import Interpreter
from puna.graph.tensor import embed
from puna.jit import host
from tests.tensors import stored


def given(values):
    """A tensor whose row for token `i` is `values[i]`."""
    return embed(stored(values))


def whole(count, outputs=0):
    return [Chunk(range(count), range(count), 0, range(pages_for(count)), outputs)]


def compiled(result, isa=None, **settings):
    defaults = {"isa": isa or host.selected(), "threads": 2, "max_tokens": 300, "page_count": 40}
    return Plan({"result": result}, Settings(**defaults | settings))


def agree(result, batch, tolerance=1e-5, **settings):
    """Each row is within `tolerance` of its largest value, and every instruction set gives the same bits."""
    wanted = Interpreter(result).run(batch)
    results = [compiled(result, isa, **settings).run(batch).copy() for isa in host.supported().values()]
    assert results[0].shape == wanted.shape
    assert (np.abs(results[0] - wanted) <= tolerance * np.abs(wanted).max(axis=1, keepdims=True)).all()
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])
    return results[0]
