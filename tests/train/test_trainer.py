"""What the trainer promises, apart from the values of its gradients."""

from dataclasses import replace

import numpy as np
import pytest

from puna.errors import InputError, StateError, UnsupportedError
from puna.formats.reader import read_gguf
from puna.train import Trainer
from tests.designs import TINY
from tests.tensors import stored
from tests.tiny_models import TOKENS, write_tiny_model


def examples(*lengths):
    rng = np.random.default_rng(0)
    return [(rng.integers(0, len(TOKENS), n), rng.random(n) * (rng.random(n) < 0.8)) for n in lengths]


def trainer(file, **changes):
    usual = {
        "rank": 4,
        "alpha": 8.0,
        "targets": ["attn_v", "ffn_down"],
        "longest": 250,
        "threads": 1,
        "seed": 0,
    }
    return Trainer(file, **usual | changes)


def as_floats(file):
    return replace(
        file, tensors={name: stored(each.to_floats(), name=name) for name, each in file.tensors.items()}
    )


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return read_gguf(write_tiny_model(tmp_path_factory.mktemp("train") / "model.gguf", format="Q8_0"))


@pytest.mark.parametrize("rank", [4, None])
def test_threads_and_resuming_change_no_bit(file, rank):
    file, batch = file if rank else as_floats(file), examples(200, 33, 90)
    with trainer(file, rank=rank) as alone, trainer(file, rank=rank, threads=3, seed=1) as shared:
        first = alone.accumulate(batch)
        alone.step(1e-2, 0.1, 1.0)
        shared.restore(alone.state())
        for each in (alone, shared, alone, shared):
            each.accumulate(batch)
            each.step(1e-2, 0.1, 1.0)
        assert alone.loss(batch) == shared.loss(batch) < first
        assert_same(alone.state(), shared.state())


def test_gradients_add_up_until_they_are_reset(file):
    with trainer(file) as one:
        batch = examples(200, 33, 12)
        total, together = one.accumulate(batch), one.gradients()
        one.reset()
        one.loss(batch)
        assert sum(one.accumulate([each]) for each in batch) == pytest.approx(total, rel=1e-12)
        for name, apart in one.gradients().items():
            np.testing.assert_allclose(apart, together[name], atol=1e-5 * np.abs(apart).max())
        assert one.step(1e-3) > 0
        assert one.step(1e-3) == 0


def test_examples_without_a_loss_count_for_nothing(file):
    with trainer(file) as one:
        assert one.accumulate([([], []), ([5], [1.0]), ([5, 6], [1.0, 0.0])]) == one.step(1e-3) == 0


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (([1, -1], [1, 1]), "whole numbers"),
        (([1, len(TOKENS)], [1, 1]), "whole numbers"),
        (([1, 2], [1]), "2 tokens, but 1 weights"),
        (([1, 2], [1, np.nan]), "finite"),
        (([1] * 251, [1] * 251), "251 tokens"),
    ],
)
def test_a_bad_example_is_refused_before_any_counts(file, example, message):
    with trainer(file) as one:
        with pytest.raises(InputError, match=message):
            one.accumulate([*examples(200, 200), example])
        assert one.step(1e-3) == 0


def test_a_step_with_nan_leaves_the_weights_alone(file):
    broken = file.tensors | {"output_norm.weight": stored(np.full(64, np.nan), name="output_norm.weight")}
    with trainer(replace(file, tensors=broken)) as one:
        before = one.state()
        assert np.isnan(one.accumulate(examples(9)))
        with pytest.raises(InputError, match="not finite"):
            one.step(1e-3)
        assert_same(one.state(), before)


def test_refusals(file, tmp_path):
    with pytest.raises(UnsupportedError, match="is Q8_0"):
        trainer(file, rank=None)
    with pytest.raises(InputError, match="q_proj"):
        trainer(file, targets=["attn_v", "q_proj"])
    with pytest.raises(StateError, match="lora_a"):
        trainer(file).restore(trainer(file, rank=2).state())
    for name, cause in [("qwen3moe", "experts"), ("dream", "later tokens")]:
        with pytest.raises(UnsupportedError, match=f"{name} model.*{cause}"):
            trainer(read_gguf(TINY[name].write(tmp_path / f"{name}.gguf")))
