from contextlib import closing

import gguf
import numpy as np
import pytest

from puna.convert.quantizing import encoder
from puna.formats.blocks import FORMATS
from puna.formats.tensor import StoredTensor
from puna.jit.host import supported
from puna.kernels.quantize.schemes import SCHEMES
from tests.other_cpus.cases import selecting

rng = np.random.default_rng(0)
NORMAL = rng.normal(0, 0.02, (37, 768)).astype(np.float32)
IMPORTANCE = np.exp(rng.normal(0, 2, (1, 768))).astype(np.float32)
AWKWARD = np.float32(
    [
        np.full(256, 0.5), np.full(256, -0.5), np.eye(256)[3], rng.uniform(1, 2, 256),
        rng.uniform(-6e4, 6e4, 256), np.zeros(256), rng.normal(0, 1e-25, 256), np.full(256, 1e-42),
    ]
)  # fmt: skip


def encoded(values, name, importance=None, threads=1):
    with closing(encoder.Encoder(threads)) as each:
        return np.concatenate(list(each.encode(StoredTensor.of("w", values), FORMATS[name], importance)))


def errors(values, name):
    rows = encoded(values, name).reshape(len(values), -1)
    return gguf.dequantize(rows, gguf.GGMLQuantizationType[name]) - values


def expected_error(name):
    """As a share of the values. It halves with each bit of a code."""
    return 1.5 / 2 ** int(name.lstrip("IQ")[0])


@pytest.mark.parametrize("name", SCHEMES)
def test_normal_values(name):
    assert errors(NORMAL, name).std() < expected_error(name) * NORMAL.std()


@pytest.mark.parametrize("name", SCHEMES)
def test_awkward_blocks(name):
    worst = np.sqrt((errors(AWKWARD, name) ** 2).mean(axis=1))
    assert (worst[:5] < expected_error(name) * abs(AWKWARD[:5]).max(axis=1)).all()
    assert (worst[5:] < 1e-20).all()


@pytest.mark.parametrize("name", SCHEMES)
def test_the_same_bytes_on_any_cpu_with_any_threads_and_pieces(name, monkeypatch):
    wanted = encoded(NORMAL, name, IMPORTANCE)
    monkeypatch.setattr(encoder, "PIECE_SIZE", 15_000)
    for isa in supported().values():
        with selecting(isa):
            np.testing.assert_array_equal(encoded(NORMAL, name, IMPORTANCE, threads=3), wanted)
