from dataclasses import replace

import gguf
import numpy as np
import pytest

from puna.graph.batch import Chunk
from puna.graph.ops import Route
from puna.graph.tensor import embed, parameter
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS
from tests.kernels.harness import agree, compiled, given, whole
from tests.tensors import random_tensor, stored

ALL_FORMATS = [*FLOAT_FORMATS, *QUANTIZED_FORMATS]


def exactly_roundable(rng, rows, width):
    """Activations that lose nothing as bytes, so that a product can be held to a float's precision."""
    integers = rng.integers(-127, 128, (rows, width))
    integers[:, ::32] = 127
    return integers * 2.0 ** rng.integers(-12, 4, (rows, 1))


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_rows_unpack_as_the_gguf_package_says(format):
    table = random_tensor(np.random.default_rng(0), format, (9, 512))
    wanted = gguf.dequantize(table.data.reshape(9, -1), gguf.GGMLQuantizationType[format])
    np.testing.assert_array_equal(compiled(embed(table)).run(whole(9)), wanted)


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_products_of_random_shapes(format):
    rng = np.random.default_rng(ALL_FORMATS.index(format))
    for count in (1, int(rng.integers(2, 13)), 133 + 12):
        columns = random_tensor(rng, format, (1, 256)).format.columns
        width = columns * int(rng.integers(1, max(4, 700 // columns)))
        weight = random_tensor(rng, format, (int(rng.integers(20, 100)), width))
        agree(given(exactly_roundable(rng, count, width)).matmul(weight), whole(count))


@pytest.mark.parametrize("format", QUANTIZED_FORMATS)
def test_extreme_bytes_do_not_saturate(format):
    rng = np.random.default_rng(1)
    rows = [random_tensor(rng, format, (8, 512), fill=fill) for fill in (0x00, 0x7F, 0x80, 0xFF, None)]
    weight = replace(rows[0], shape=(40, 512), data=np.concatenate([each.data for each in rows]))
    x = 127.0 * np.array([[1] * 512, [-1] * 512, [1, -1] * 256, [1, 1, -1, -1] * 128, [0] * 512])
    product = given(x).matmul(weight)
    together = agree(product, whole(5))
    for token in range(5):
        np.testing.assert_array_equal(agree(product, [Chunk([token], [0], 0, [0], 0)])[0], together[token])


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_a_row_does_not_depend_on_its_tile(format):
    rng = np.random.default_rng(2)
    product = given(rng.standard_normal((25, 512))).matmul(random_tensor(rng, format, (40, 512)))
    together, plan = agree(product, whole(25), tolerance=0.02), compiled(product)
    for count in range(1, 25):
        np.testing.assert_array_equal(plan.run(whole(count)), together[:count])


@pytest.mark.parametrize("format", ["Q8_0", "Q4_K"])
def test_huge_and_tiny_activations(format):
    rng = np.random.default_rng(3)
    x = exactly_roundable(rng, 2, 256) * np.array([[2.0**90], [2.0**-70]])
    agree(given(x).matmul(random_tensor(rng, format, (32, 256))), whole(2))


def test_nan_is_not_rounded_away():
    x = np.ones((1, 256))
    x[0, 77] = np.nan
    product = given(x).matmul(random_tensor(np.random.default_rng(0), "Q4_K", (32, 256)))
    assert np.isnan(compiled(product).run(whole(1))).all()


def test_products_of_different_formats_fuse_with_what_follows():
    rng = np.random.default_rng(4)
    x, bias = given(exactly_roundable(rng, 7, 256) / 2**9), parameter(stored(rng.standard_normal(45)))
    gate, up, plain = (x.matmul(random_tensor(rng, format, (45, 256))) for format in ("Q4_K", "Q5_0", "F16"))
    agree(given(rng.standard_normal((7, 45))) + ((gate + bias).silu() * up + plain) * 0.3, whole(7))


@pytest.mark.parametrize(("count", "experts", "used"), [(1, 8, 2), (9, 5, 5), (290, 3, 2), (40, 70, 6)])
def test_experts(count, experts, used):
    rng = np.random.default_rng(count)
    routing = given(rng.integers(-3, 3, (count, experts))).route(
        Route(experts, used)
    )  # Integers, so that many tie.
    agree(routing, whole(count))
    x = given(exactly_roundable(rng, count, 256))
    hidden = x.matmul(random_tensor(rng, "Q4_K", (experts, 40, 256)), routing)
    agree(hidden.matmul(random_tensor(rng, "F16", (experts, 23, 40)), routing).mix(), whole(count))


def test_routing_survives_scores_that_are_not_finite():
    scores = np.array([[np.nan] * 20, [-np.inf] * 20, [np.inf, np.nan] * 10])
    chosen = compiled(given(scores).route(Route(scores.shape[1], 3))).run(whole(3))[:, :3]
    assert chosen.tolist() == [[0, 1, 2], [0, 1, 2], [1, 3, 5]]
