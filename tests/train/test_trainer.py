"""What the trainer promises, apart from the values of its gradients."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from puna.errors import InputError, UnsupportedError
from puna.formats.reader import read_gguf
from puna.options.training import TrainerOptions
from puna.train import Trainer
from tests.designs import TINY
from tests.tensors import stored
from tests.tiny_models import TOKENS, write_tiny_model


def examples(*lengths):
    rng = np.random.default_rng(0)
    return [(rng.integers(0, len(TOKENS), n), rng.random(n) * (rng.random(n) < 0.8)) for n in lengths]


def trainer(file, full=False, **changes):
    usual = {"full": True} if full else {"rank": 4, "targets": ["attn_v", "ffn_down"]}
    return Trainer(file, TrainerOptions(**usual | {"context": 250, "threads": 1} | changes))


def restore(trainer, state):
    for name, values in state.items():
        trainer.state()[name][:] = values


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


@pytest.mark.parametrize("full", [False, True])
def test_threads_and_resuming_change_no_bit(file, full):
    file, batch = as_floats(file) if full else file, examples(200, 33, 90)
    with trainer(file, full) as alone, trainer(file, full, threads=3, seed=1) as shared:
        first = alone.accumulate(batch)
        alone.step(1e-2, weight_decay=0.1, clip=1.0)
        restore(shared, alone.state())
        for each in (alone, shared, alone, shared):
            each.accumulate(batch)
            each.step(1e-2, weight_decay=0.1, clip=1.0)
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
        ([1, 2, 3], r"must be \(tokens, weights\)"),
        (("ab", [1, 1]), "must be lists"),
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
        before = deepcopy(one.state())
        assert np.isnan(one.accumulate(examples(9)))
        with pytest.raises(InputError, match="not finite"):
            one.step(1e-3)
        assert_same(one.state(), before)


def test_only_the_targets_are_trained(file):
    batch = examples(30)
    with trainer(as_floats(file), full=True) as whole:
        whole.accumulate(batch)
    with trainer(file, full=True, targets=["blk.1.attn_norm", "ffn_norm"]) as some:
        some.accumulate(batch)
    assert {*some.gradients()} == {f"blk.{each}_norm.weight" for each in ("1.attn", "0.ffn", "1.ffn")}
    for name, ours in some.gradients().items():
        np.testing.assert_allclose(ours, whole.gradients()[name], atol=1e-4 * np.abs(ours).max())
    with trainer(file, targets=["blk.1.attn_q"]) as one:
        assert [*one.weights()] == ["blk.1.attn_q.weight.lora_a", "blk.1.attn_q.weight.lora_b"]


def test_refusals(file, tmp_path):
    with pytest.raises(UnsupportedError, match="is Q8_0"):
        trainer(file, full=True)
    with pytest.raises(InputError, match="q_proj"):
        trainer(file, targets=["attn_v", "q_proj"])
    with pytest.raises(InputError, match="clip"):
        trainer(file).step(1e-3, clip=0)
    for name, cause in [("qwen3moe", "experts"), ("dream", "later tokens")]:
        with pytest.raises(UnsupportedError, match=f"{name} model.*{cause}"):
            trainer(read_gguf(TINY[name].write(tmp_path / f"{name}.gguf")))
