import hashlib
import os
import random
from pathlib import Path

import pytest

import puna
from tests.tiny_models import write_tiny_model

PROMPT = list(range(10, 80))
OPTIONS = {"max_tokens": 20, "seed": 3, "ignore_eos": True}


def saved(model):
    sequence = model.sequence()
    sequence.extend(PROMPT)
    sequence.remove(3, 9)
    return sequence


def continued(model, sequence):
    reply = model.generate([*sequence.tokens, 7], sequence=sequence, logprobs=0, **OPTIONS)
    return reply.logprobs, reply.usage.cached_tokens


@pytest.mark.parametrize(("keys", "values", "record"), [("f16", "f16", 512), ("q8_0", "q4_0", 208)])
def test_a_state_continues_identically_in_another_model(tmp_path, keys, values, record):
    path, types = (
        write_tiny_model(tmp_path / "m.gguf", width=128),
        {"cache_type_k": keys, "cache_type_v": values},
    )
    with puna.Model(path, **types) as model:
        sequence = saved(model)
        sequence.save(tmp_path / "state")
        data, wanted = sequence.to_bytes(), continued(model, sequence)
    assert (tmp_path / "state").read_bytes() == data
    assert len(data) == 104 + 64 * (8 + record)
    with puna.Model(path, threads=1, context=100, use_mmap=False, **types) as model:
        for source in (data, tmp_path / "state"):
            (sequence := model.sequence()).load(source)
            assert sequence.to_bytes() == data
            assert continued(model, sequence) == wanted


def test_a_state_of_version_1_loads(model):
    (sequence := model.sequence()).load(Path(__file__).with_name("version-1.state"))
    assert (sequence.tokens, sequence.positions) == ([1, 20, 30], [5, 6, 7])
    loaded = model.generate([1, 20, 30, 40], sequence=sequence, max_tokens=1, logprobs=3).logprobs[0]
    fresh = model.generate([1, 20, 30, 40], max_tokens=1, logprobs=3).logprobs[0]
    for ours, wanted in zip(loaded.alternatives, fresh.alternatives, strict=True):
        assert (ours.token, ours.logprob) == (wanted.token, pytest.approx(wanted.logprob, abs=0.005))


def test_an_empty_sequence_is_saved_too(model):
    (sequence := saved(model)).load(model.sequence().to_bytes())
    assert sequence.tokens == []


def test_any_damage_is_refused_and_leaves_the_live_sequence(model):
    sequence, rng = saved(model), random.Random(0)
    data = sequence.to_bytes()
    places = [*range(80), *rng.sample(range(len(data)), 100)]
    flipped = [data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :] for at in places]
    forged = data[:72] + b"\xff" * 4 + data[76:-32]
    for damaged in [
        *flipped,
        *(data[:at] for at in places),
        data + b"\0",
        forged + hashlib.sha256(forged).digest(),
    ]:
        with pytest.raises(puna.StateError):
            sequence.load(damaged)
    assert sequence.to_bytes() == data


@pytest.mark.parametrize(
    ("seed", "options", "message"),
    [
        (1, {}, "another model"),
        (0, {"overrides": {"llama.rope.freq_base": 500.0}}, "another model"),
        (0, {"cache_type_v": "q8_0"}, "cache types"),
        (0, {"context": 63}, "64 tokens, but the context is 63"),
    ],
)
def test_a_foreign_state_is_refused(tmp_path, seed, options, message):
    with puna.Model(write_tiny_model(tmp_path / "a.gguf", width=128)) as model:
        data = saved(model).to_bytes()
    other = write_tiny_model(tmp_path / "b.gguf", width=128, seed=seed)
    with puna.Model(other, **options) as model, pytest.raises(puna.StateError, match=message):
        model.sequence().load(data)


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    (tmp_path / "state").write_bytes(b"old")

    def full(descriptor):
        raise OSError("the disk is full")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="full"):
        saved(model).save(tmp_path / "state")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_state_at_the_last_position_loads_after_growing(model):
    (sequence := model.sequence()).extend([7])
    sequence.shift(2**30)
    sequence.extend([8])
    sequence.load(sequence.to_bytes())
    assert sequence.positions == [2**30, 2**30 + 1]


def test_saving_follows_a_link_and_keeps_a_private_file_private(model, tmp_path):
    (tmp_path / "state").touch(0o600)
    (tmp_path / "link").symlink_to("state")
    (sequence := saved(model)).save(tmp_path / "link")
    assert (tmp_path / "state").read_bytes() == sequence.to_bytes()
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o600


def test_a_place_that_cannot_hold_a_state_is_named(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "absent" / "state", "", 3):
        with pytest.raises(puna.InputError, match=f"{path}'?[,:]|not 3"):
            model.sequence().save(path)
    assert [each.is_fifo() for each in tmp_path.iterdir()] == [True]
