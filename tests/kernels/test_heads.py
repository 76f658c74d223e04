"""Operations on a row's heads, further activations, and further ways to route."""

import numpy as np
import pytest

from puna.graph.interpreter import Interpreter
from puna.graph.ops import Route
from puna.graph.tensor import constant, join, parameter
from tests.kernels.harness import agree, compiled, given, whole
from tests.tensors import random_tensor, stored

COUNT = 9


def normal(width, spread=1.0):
    return given(np.random.default_rng(width).normal(0, spread, (COUNT, width)))


def test_activations():
    x = normal(50, 6)
    each = [x.gelu(approximate=True), x.sigmoid(), x.softplus(), (x * 0.1).exp(), x.clamp(0).square() + 1]
    agree(join(*each, x.clamp(-1, 2)), whole(COUNT), tolerance=1e-6)


def test_a_softplus_keeps_its_precision_far_below_zero():
    values = np.linspace(-40, 40, 160, dtype=np.float32)[None]
    np.testing.assert_allclose(
        compiled(given(values).softplus()).run(whole(1)), np.logaddexp(0, values), rtol=1e-6
    )


@pytest.mark.parametrize("size", [40, 64])
def test_heads_are_normed_split_spread_and_joined(size):
    x = normal(4 * size).center(size).rms_norm(1e-5, size) * parameter(stored(np.arange(size) / size), 4)
    first, second = x.split(size - 7, 7, heads=4)
    agree(join(second, normal(4).spread(19), first, heads=4), whole(COUNT))


@pytest.mark.parametrize("format", ["F16", "Q8_0", "Q4_K"])
@pytest.mark.parametrize("rows", [64, 20])
def test_each_head_meets_its_own_matrix(format, rows):
    weights, x = random_tensor(np.random.default_rng(0), format, (3, rows, 256)), normal(3 * 256)
    wanted = np.einsum(
        "thc,hrc->thr", Interpreter(x).run(whole(COUNT)).reshape(COUNT, 3, -1), weights.to_floats()
    )
    result = x.matmul_by_heads(weights)
    np.testing.assert_allclose(Interpreter(result).run(whole(COUNT)), wanted.reshape(COUNT, -1), atol=1e-9)
    agree(result, whole(COUNT), tolerance=1e-5 if format == "F16" else 0.03)


@pytest.mark.parametrize(
    "rules",
    [{"normalized": False}, {"gating": "sigmoid"}, {"groups": 4, "groups_used": 2, "group_best": 1},
     {"gating": "sigmoid", "groups": 4, "groups_used": 3, "normalized": False}],
)  # fmt: skip
@pytest.mark.parametrize("has_bias", [False, True])
def test_routing(rules, has_bias):
    bias = constant(np.random.default_rng(0).normal(0, 0.2, 20)) if has_bias else None
    agree(normal(20).route(Route(20, 3, **rules), bias), whole(COUNT), tolerance=1e-7)


def test_experts_have_biases_and_scales_of_their_own():
    rng = np.random.default_rng(0)
    y = normal(24).matmul(stored(rng.standard_normal((5, 21, 24))), normal(5).route(Route(5, 2)))
    y = y * y.by_expert(stored(rng.standard_normal(5))) + y.by_expert(stored(rng.standard_normal((5, 21))))
    agree(y.mix(), whole(COUNT))
