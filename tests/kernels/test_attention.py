from itertools import pairwise

import numpy as np
import pytest

from puna import InputError
from puna.backends.cpu.settings import CacheTypes
from puna.graph.batch import Chunk
from puna.graph.mixing import attention
from tests.kernels.harness import agree, compiled, given, whole
from tests.tensors import stored


def random_attention(rng, count, heads, kv_heads, key_size, value_size, gain=1.0, causal=True):
    def halves(width):
        """The cache rounds to halves, which then changes nothing."""
        return given(rng.standard_normal((count, width)).astype(np.float16))

    query, key, value = halves(heads * key_size), halves(kv_heads * key_size), halves(kv_heads * value_size)
    return attention(query, key, value, heads, kv_heads, gain * key_size**-0.5, causal)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("shape", [(2, 2, 64, 64), (6, 2, 20, 20), (14, 1, 48, 80), (5, 1, 3, 1)])
def test_attention_over_scattered_pages(shape, causal):
    rng = np.random.default_rng(shape)
    pages = rng.permutation(40).tolist()
    batch = [
        Chunk(range(270), range(270), 0, pages[:9], 0),
        Chunk(range(270, 277), range(7), 0, pages[9:], 0),
    ]
    agree(random_attention(rng, 277, *shape, causal=causal), batch, tolerance=1e-4 if shape[3] == 1 else 1e-5)


def test_scores_far_apart():
    agree(
        random_attention(np.random.default_rng(0), 280, 2, 2, 64, 64, gain=64.0), whole(280), tolerance=1e-4
    )


def test_chunks_and_stale_pages_change_no_bit():
    rng = np.random.default_rng(1)
    result = random_attention(rng, 600, 6, 2, 20, 20)
    together = compiled(result, max_tokens=600).run(whole(600)).copy()
    plan, pages = compiled(result), rng.permutation(19).tolist()
    plan.run([Chunk(range(300, 600), range(300), 0, range(10), 0)])
    cuts = [0, 1, 2, 31, 33, 250, 255, 256, 257, 263, 511, 514, 599, 600]
    for start, end in pairwise(cuts):
        rows = plan.run([Chunk(range(start, end), range(start, end), start, pages, 0)])
        np.testing.assert_array_equal(rows, together[start:end])


def test_values_past_a_half_are_held_finite_and_harm_no_earlier_token():
    ones = given(np.ones((3, 16)))
    values = given(np.array([[2.0], [1e9], [np.nan]]) * np.ones(16))
    rows = compiled(attention(ones, ones, values, 1, 1, 1.0)).run(whole(3))
    assert rows[:2, 0].tolist() == [2, (2 + 65504) / 2]


def through_cache(values, cache_type, head_size):
    """Numbers that a cache of this type holds exactly, by the `gguf` package's own rounding."""
    basis = np.ones((1, 1))
    while cache_type != "f16" and head_size % (2 * len(basis)) == 0:
        basis = np.kron([[1, 1], [1, -1]], basis) / 2**0.5
    rotated = (values.reshape(-1, len(basis)) @ basis).reshape(values.shape)
    rounded = stored(rotated, cache_type.upper()).to_floats()
    return (rounded.reshape(-1, len(basis)) @ basis).reshape(values.shape)


@pytest.mark.parametrize(
    ("keys", "values"), [("q8_0", "q8_0"), ("q4_0", "q4_0"), ("q8_0", "f16"), ("f16", "q4_0")]
)
def test_quantized_caches(keys, values):
    rng, types = np.random.default_rng(2), CacheTypes(keys, values)
    query, key, value = (rng.standard_normal((270, width)) for width in (6 * 64, 2 * 64, 2 * 96))
    key[3], value[5] = 0, 0
    exact = attention(
        given(query), given(through_cache(key, keys, 64)), given(through_cache(value, values, 96)), 6, 2, 0.1
    )
    together = agree(exact, whole(270), cache_types=types)
    plan = compiled(exact, cache_types=types)
    for start, end in pairwise([0, 1, 2, 33, 255, 256, 257, 270]):
        rows = plan.run([Chunk(range(start, end), range(start, end), start, range(9), 0)])
        np.testing.assert_array_equal(rows, together[start:end])


@pytest.mark.parametrize("cache_type", ["q8_0", "q4_0"])
def test_a_cache_rounds_as_well_as_the_gguf_package(cache_type):
    values = np.random.default_rng(3).standard_normal((40, 64)) * np.logspace(-2, 3, 40)[:, None]
    result = attention(given(values), given(values), given(values), 1, 1, 1e-9)
    alone = [Chunk([token], [0], 0, [token], 0) for token in range(40)]  # Each then gets its own value back.
    kept = compiled(result, cache_types=CacheTypes("f16", cache_type)).run(alone)
    errors = [np.square(each - values).sum(axis=1) for each in (kept, through_cache(values, cache_type, 64))]
    assert (errors[0] <= errors[1] * 1.001).all()


def test_a_quantized_cache_needs_whole_blocks():
    with pytest.raises(InputError, match="multiple of 32, not 20"):
        compiled(random_attention(np.random.default_rng(0), 1, 1, 1, 20, 20), cache_types=CacheTypes("q8_0"))
