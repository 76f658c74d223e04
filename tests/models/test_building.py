"""Building a network from what published files hold, and from damaged ones. Nothing here is compiled."""

import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

import puna
from puna.formats.metadata import Metadata
from puna.graph import ops
from puna.graph.tensor import in_order
from puna.models import build_network
from puna.models.source import Source
from tests.designs import TINY
from tests.tensors import stored

TRIALS = 100
VALUES = [
    None, 0, 1, 2, 3, 7, -1, 64, 2**31 - 1, 2**63, 0.0, 0.5, -1.0, 1e-29, 1e29, math.nan, True, False,
    "yarn", [], [1], [0] * 8, [1, 0, 3, 2], [0.5] * 8, ["x"], [np.ones(2), np.ones(3)],
]  # fmt: skip


def build(metadata, tensors):
    return build_network(SimpleNamespace(metadata=Metadata(metadata), tensors=tensors))


def with_keys(name, keys):
    metadata, tensors = TINY[name].parts()
    return build(metadata | {f"{name}.{key}": value for key, value in keys.items()}, tensors)


def damaged_shape(rng, shape):
    axis, length = rng.randrange(len(shape)), rng.choice([1, 2, 5])
    resized = (*shape[:axis], length, *shape[axis + 1 :])
    return rng.choice([resized, shape[::-1], shape[1:] or (1,), (length, *shape), (math.prod(shape),)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TINY)
def test_damage_gives_a_network_or_an_error_of_our_own(name, monkeypatch):
    (metadata, tensors), rng, outcomes = TINY[name].parts(), random.Random(0), set()
    asked, key = {}, Source.key  # Also the keys that this file leaves out.
    with monkeypatch.context() as patch:
        patch.setattr(Source, "key", lambda self, name: asked.setdefault(key(self, name), key(self, name)))
        build(metadata, tensors)
    for _ in range(TRIALS):
        keys, weights = dict(metadata), dict(tensors)
        if rng.random() < 0.7:
            keys[rng.choice(list(asked))] = rng.choice(VALUES)
        else:
            tensor = weights.pop(lost := rng.choice(list(tensors)))
            if rng.random() < 0.8:
                weights[lost] = stored(np.ones(damaged_shape(rng, tensor.shape)), name=lost)
        try:
            outcomes.add(bool(build({k: v for k, v in keys.items() if v is not None}, weights).results))
        except puna.PunaError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_a_window_in_an_encoder_is_refused():
    with pytest.raises(puna.UnsupportedError, match="sees later tokens"):
        with_keys("gemma3", {"attention.causal": False})


@pytest.mark.parametrize("name", ["qwen3", "qwen35"])
def test_weights_with_a_folded_transform_are_refused(name):
    metadata, tensors = TINY[name].parts()
    with pytest.raises(puna.UnsupportedError, match="Hadamard"):
        build(metadata | {"prism.hadamard.version": 1}, tensors)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("qwen2", {"use_parallel_residual": True}),
        ("gemma3", {"mm.tokens_per_image": 256, "vision.block_count": 27}),
    ],
)
def test_idle_keys_of_published_files_give_no_warning(name, keys, caplog):
    with_keys(name, keys)
    assert not caplog.text


@pytest.mark.parametrize(("stated", "wanted"), [(float(np.float32(0.8782488562869419)), 1), (1.25, 1.25)])
def test_the_magnitude_that_a_file_states_for_yarn(stated, wanted):
    scaling = {"type": "yarn", "factor": 4.0, "yarn_attn_factor": stated}
    network = with_keys("qwen3", {f"rope.scaling.{key}": value for key, value in scaling.items()})
    operations = [tensor.op for tensor in in_order(network.results["logits"])]
    assert {op.magnitude for op in operations if isinstance(op, ops.Rope)} == {wanted}


def test_latent_attention_takes_growing_queries(caplog):
    network = with_keys("deepseek2", {"attention.temperature_scale": 0.5, "attention.temperature_length": 16})
    operations = [tensor.op for tensor in in_order(network.results["logits"])]
    (table,) = (op.table for op in operations if isinstance(op, ops.Embed) and op.by == "positions")
    assert table.to_floats()[15:17, 0] == pytest.approx([1, 1 + 0.5 * math.log(2)])
    assert not caplog.text
