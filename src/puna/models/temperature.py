"""Queries that grow with their position, which keeps attention sharp in a long text."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from puna.formats.tensor import StoredTensor
from puna.graph.tensor import Tensor, embed
from puna.models.rope import original_context
from puna.models.source import Source

POSITIONS = 2**20  # Over three times the published models' context.


def read_temperature(source: Source) -> Callable[[Tensor], Tensor]:
    """What scales any layer's queries. The scale steps up after each period of positions."""
    period = source.count("attention.temperature_length", 0, least=0)
    if not (growth := source.optional("attention.temperature_scale")):
        return lambda query: query
    period = period or original_context(source)
    steps = np.array([1 + growth * math.log1p(step) for step in range(POSITIONS // period + 1)], np.float32)
    table = StoredTensor.of("the scales of queries", steps[np.arange(POSITIONS) // period, None])
    scales = cache(embed(table, "positions").spread)
    return lambda query: query * scales(query.width)
