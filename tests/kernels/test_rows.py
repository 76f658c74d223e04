import numpy as np
import pytest

from puna import InputError
from puna.graph.batch import Chunk
from puna.graph.ops import Rope
from puna.graph.tensor import embed, parameter
from tests.kernels.harness import agree, compiled, given, whole
from tests.tensors import stored


@pytest.mark.parametrize("width", [1, 17, 64, 203])
def test_norm(width):
    rng = np.random.default_rng(width)
    x = rng.standard_normal((5, width)) * np.array([[1], [0], [1e-20], [1e15], [1e-3]])
    agree((given(x) * 3.0).rms_norm(1e-5) * parameter(stored(rng.standard_normal(width))), whole(5))


@pytest.mark.parametrize("width", [2, 17, 203])
def test_centred_norm(width):
    x = np.random.default_rng(width).standard_normal((3, width)) + np.array([[0], [5], [-1]])
    agree(given(x).center().rms_norm(1e-12), whole(3))


@pytest.mark.parametrize("name", ["gelu", "tanh"])
def test_other_activations_over_their_whole_range(name):
    x = np.array([np.linspace(-1, 1, 200), np.linspace(-8, 8, 200), np.linspace(-3e37, 3e37, 200)])
    agree(getattr(given(x), name)(), whole(3), tolerance=1e-6)
    assert np.isnan(compiled(getattr(given([[np.nan]]), name)()).run(whole(1))).all()


def test_rows_by_position_by_type_and_as_given():
    rng = np.random.default_rng(0)
    x, places, types = (stored(rng.standard_normal((rows, 20))) for rows in (4, 9, 2))
    vectors = rng.standard_normal((2, 20)).astype(np.float32)
    batch = [
        Chunk([0, 1, 2], [8, 0, 3], 0, [0], 0, types=[0, 1, 1], vectors=vectors),
        Chunk([3], [1], 0, [1], 0),
    ]
    result = embed(x) + embed(places, "positions") + embed(types, "types")
    agree(result, batch)
    for chunk in (Chunk([0], [9], 0, [0], 0), Chunk([0], [0], 0, [0], 0, types=[2])):
        with pytest.raises(InputError, match="must be from 0 to"):
            compiled(result).run([chunk])


def test_silu_over_its_whole_range():
    x = np.array([np.linspace(-20, 20, 50), np.linspace(-1e4, 1e4, 50), np.linspace(-1e-6, 1e-6, 50)])
    agree(given(x).silu(), whole(3), tolerance=1e-6)
    agree(given([[-3e38, 3e38, -100, 88.9]]).silu(), whole(1), tolerance=1e-6)


def test_only_wanted_rows_are_selected():
    x = np.random.default_rng(0).standard_normal((9, 20)).astype(np.float32)
    batch = [
        Chunk([0, 1, 2], range(3), 0, [0], 2),
        Chunk([3, 4], range(2), 0, [1], 0),
        Chunk([5, 6], range(2), 0, [3], 0, states=range(1)),
        Chunk([5, 6, 7], range(3), 0, [4], 1, states=range(1, 3)),
        Chunk([8], [0], 0, [2], 1),
    ]
    np.testing.assert_array_equal(agree(given(x).selected(), batch), x[[1, 2, 5, 6, 7, 8]])
    np.testing.assert_array_equal(agree(given(x).selected().outputs(), batch), x[[1, 2, 7, 8]])


@pytest.mark.parametrize("halves", [False, True])
@pytest.mark.parametrize(("head_size", "pairs"), [(64, 32), (80, 10), (6, 3), (100, 50), (19, 1)])
def test_rope(halves, head_size, pairs):
    rng = np.random.default_rng(head_size)
    frequencies = (10000 ** -np.linspace(0, 1, pairs)).astype(np.float32)
    rope = Rope(head_size, tuple(frequencies.tolist()), halves, magnitude=1.25)
    positions = [0, 1, 22, 355, 131071, 2**24 - 1]
    x = given(rng.standard_normal((6, 3 * head_size)))
    agree(x.rope(rope), [Chunk(range(6), positions, 0, [0], 0)], tolerance=1e-6)
