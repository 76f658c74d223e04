from itertools import pairwise

import numpy as np
import pytest

from puna import InputError
from puna.backends.cpu.settings import CacheTypes
from puna.graph.batch import Chunk
from puna.graph.mixing import latent_attention
from tests.kernels.harness import agree, compiled, given, whole
from tests.kernels.test_attention import through_cache


def random_attention(count, heads, key_size, value_size, cache_type="f16"):
    rng = np.random.default_rng(0)
    keys = through_cache(rng.standard_normal((count, key_size)), cache_type, key_size)
    return latent_attention(
        given(rng.standard_normal((count, heads * key_size))), given(keys), value_size, 0.3
    )


@pytest.mark.parametrize(
    ("shape", "cache_type"), [((5, 27, 20), "f16"), ((2, 96, 64), "q8_0"), ((2, 64, 48), "q4_0")]
)
def test_attention_over_scattered_pages(shape, cache_type):
    pages = np.random.default_rng(0).permutation(40).tolist()
    batch = [Chunk(range(200), range(200), 0, pages[:7], 0), Chunk([200], [0], 0, pages[7:], 0)]
    agree(random_attention(201, *shape, cache_type), batch, cache_types=CacheTypes(cache_type, cache_type))


def test_chunks_threads_and_neighbours_change_no_bit():
    result = random_attention(900, 20, 24, 16)
    together = compiled(result, max_tokens=900, threads=1).run(whole(900)).copy()
    plan, pages = compiled(result, threads=3), np.random.default_rng(1).permutation(29).tolist()
    for start, end in pairwise([0, 1, 2, 95, 96, 97, 146, 400, 700, 767, 768, 769, 899, 900]):
        rows = plan.run([Chunk(range(start, end), range(start, end), start, pages, 0)])
        np.testing.assert_array_equal(rows, together[start:end])
    for others in (2, 9):  # With many segments, none is spread over tasks.
        batch = [Chunk([0], [0], 0, [29 + n], 0) for n in range(others)] + [
            Chunk([899], [899], 899, pages, 0)
        ]
        np.testing.assert_array_equal(plan.run(batch), together[[0] * others + [899]])


def test_a_row_is_kept_once_and_in_one_type():
    result = random_attention(1, 16, 576, 512)
    assert compiled(result).cache.record_bytes == 2 * 576
    with pytest.raises(InputError, match="cannot be q8_0 and f16"):
        compiled(result, cache_types=CacheTypes("q8_0"))
