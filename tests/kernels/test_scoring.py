"""Windows, caps, biases and sinks."""

from itertools import pairwise

import numpy as np
import pytest

from puna.graph.batch import Chunk
from puna.graph.mixing import attention
from puna.graph.tensor import constant
from tests.kernels.harness import agree, compiled, given, whole

HEADS, COUNT = 6, 300
rng = np.random.default_rng(0)
KINDS = {
    "window": {"window": 41},
    "window of one": {"window": 1},
    "window and sinks": {"window": 260, "sinks": constant(rng.normal(0, 3, HEADS))},
    "softcap": {"softcap": 1.5},
    "slopes": {"slopes": constant(rng.uniform(0, 0.1, HEADS)), "sinks": constant(np.zeros(HEADS))},
    "table": {"bias_table": constant(rng.normal(0, 2, (HEADS, 2 * 21 + 1)))},
}


def inputs():
    rng = np.random.default_rng(1)
    return [given(rng.standard_normal((COUNT, 20 * heads)).astype(np.float16)) for heads in (HEADS, 2, 2)]


@pytest.mark.parametrize("kind", KINDS)
def test_scores_follow_their_definition_in_any_chunks_on_any_threads(kind):
    result = attention(*inputs(), HEADS, 2, 0.3, **KINDS[kind])
    together, plan = agree(result, whole(COUNT)), compiled(result, threads=3)
    for start, end in pairwise([0, 1, 33, 73, 250, 257, 296, 297, COUNT]):
        rows = plan.run([Chunk(range(start, end), range(start, end), start, range(10), 0)])
        np.testing.assert_array_equal(rows, together[start:end])


def test_a_table_also_reaches_forward():
    agree(attention(*inputs(), HEADS, 2, 0.3, False, **KINDS["table"]), whole(COUNT))


def test_attentions_with_the_same_keys_share_one_cache():
    query, key, value = inputs()
    first = attention(query, key, value, HEADS, 2, 0.3)
    second = attention(first, key, value, HEADS, 2, 0.3)
    agree(second, whole(50))
    assert compiled(second).cache.record_bytes == compiled(first).cache.record_bytes
