import numpy as np
import pytest

from puna.graph.batch import Chunk
from puna.graph.ops import Rope
from puna.graph.tensor import parameter
from tests.kernels.harness import agree, given, whole
from tests.tensors import stored


@pytest.mark.parametrize("width", [1, 17, 64, 203])
def test_norm(width):
    rng = np.random.default_rng(width)
    x = rng.standard_normal((5, width)) * np.array([[1], [0], [1e-20], [1e15], [1e-3]])
    agree((given(x) * 3.0).rms_norm(1e-5) * parameter(stored(rng.standard_normal(width))), whole(5))


def test_silu_over_its_whole_range():
    x = np.array([np.linspace(-20, 20, 50), np.linspace(-1e4, 1e4, 50), np.linspace(-1e-6, 1e-6, 50)])
    agree(given(x).silu(), whole(3), tolerance=1e-6)
    agree(given([[-3e38, 3e38, -100, 88.9]]).silu(), whole(1), tolerance=1e-6)


def test_only_wanted_rows_are_selected():
    x = np.random.default_rng(0).standard_normal((9, 20)).astype(np.float32)
    batch = [
        Chunk([0, 1, 2], range(3), 0, [0], 2),
        Chunk([3, 4], range(2), 0, [1], 0),
        Chunk([8], [0], 0, [2], 1),
    ]
    np.testing.assert_array_equal(agree(given(x).selected(), batch), x[[1, 2, 8]])


@pytest.mark.parametrize("halves", [False, True])
@pytest.mark.parametrize(("head_size", "pairs"), [(64, 32), (80, 10), (6, 3), (100, 50), (19, 1)])
def test_rope(halves, head_size, pairs):
    rng = np.random.default_rng(head_size)
    frequencies = (10000 ** -np.linspace(0, 1, pairs)).astype(np.float32)
    rope = Rope(head_size, tuple(frequencies.tolist()), halves, magnitude=1.25)
    positions = [0, 1, 22, 355, 131071, 2**24 - 1]
    x = given(rng.standard_normal((6, 3 * head_size)))
    agree(x.rope(rope), [Chunk(range(6), positions, 0, [0], 0)], tolerance=1e-6)
