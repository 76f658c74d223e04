import random

import numpy as np
import pytest

import puna
from puna.backends.cpu import machine
from tests.tensors import random_tensor, stored
from tests.tiny_models import tiny_model, write_gguf, write_tiny_model


@pytest.mark.parametrize(
    ("key", "value", "error", "cause"),
    [
        ("general.architecture", "alpaca9", puna.UnsupportedError, "architecture 'alpaca9'"),
        ("llama.block_count", 2**31 - 1, puna.ModelFileError, "blk.2.attn_norm.weight is missing"),
        ("llama.block_count", 1, puna.UnsupportedError, "blk.1.attn_norm.weight has no place"),
        ("llama.block_count", "2", puna.ModelFileError, "llama.block_count"),
        ("llama.embedding_length", 128, puna.ModelFileError, r"token_embd.weight has shape \(294, 64\)"),
        ("llama.vocab_size", 300, puna.ModelFileError, "token_embd.weight has shape"),
        ("llama.attention.head_count", 0, puna.ModelFileError, "head_count is 0"),
        ("llama.attention.head_count_kv", 3, puna.ModelFileError, "cannot share 3"),
        ("llama.attention.layer_norm_rms_epsilon", -1.0, puna.ModelFileError, "epsilon is -1"),
        ("llama.rope.dimension_count", 18, puna.ModelFileError, "dimension_count is 18"),
        ("llama.rope.scaling.type", "spiral", puna.UnsupportedError, "'spiral'"),
        ("llama.expert_count", 4, puna.ModelFileError, "expert_used_count"),
    ],
)
def test_metadata_that_contradicts_the_tensors(tmp_path, key, value, error, cause):
    metadata, tensors = tiny_model()
    with pytest.raises(error, match=cause):
        puna.Model(write_gguf(tmp_path / "model.gguf", {**metadata, key: value}, tensors))


def test_a_vocabulary_of_another_size(tmp_path):
    metadata, tensors = tiny_model()
    tensors["token_embd.weight"] = tensors["output.weight"] = stored(np.ones((280, 64)))
    with pytest.raises(puna.ModelFileError, match="294 tokens, but the tensors have 280"):
        puna.Model(write_gguf(tmp_path / "model.gguf", metadata, tensors))


def test_a_type_with_no_kernel(tmp_path):
    metadata, tensors = tiny_model()
    tensors["blk.1.attn_q.weight"] = random_tensor(np.random.default_rng(0), "NVFP4", (64, 64))
    with pytest.raises(puna.UnsupportedError, match=r"blk\.1\.attn_q\.weight has type NVFP4"):
        puna.Model(write_gguf(tmp_path / "model.gguf", metadata, tensors))


def test_weights_that_give_nan(tmp_path):
    metadata, tensors = tiny_model()
    tensors["output_norm.weight"] = stored(np.full(64, np.nan))
    model = puna.Model(write_gguf(tmp_path / "model.gguf", metadata, tensors))
    with pytest.raises(puna.ModelFileError, match="not finite"):
        model.generate("a")


def test_memory_sets_the_default_context_and_refuses_a_larger_one(tmp_path, monkeypatch):
    path = write_tiny_model(tmp_path / "model.gguf", context=10**6)
    monkeypatch.setattr(machine, "available_memory", lambda: 110_000_000)
    assert 20_000 < puna.Model(path).context < 40_000  # A token takes 256 bytes.
    with pytest.raises(
        puna.OutOfMemoryError, match="cache of 1000000 tokens needs 356 MB of memory, but 110 MB"
    ):
        puna.Model(path, context=10**6)
    monkeypatch.setattr(machine, "available_memory", lambda: 50_000_000)
    with pytest.raises(puna.OutOfMemoryError, match="but 50 MB is available"):
        puna.Model(path)


def load_and_run(path):
    """Whether it runs. Any failure but one of Puna's own, on one line, fails the test."""
    try:
        with puna.Model(path, context=64, batch_size=8) as model:
            model.chat([{"role": "user", "content": "the thing"}], max_tokens=2)
    except puna.PunaError as error:
        assert "\n" not in str(error)
        return False
    return True


def test_fuzzed_bytes(tmp_path):
    path = write_tiny_model(tmp_path / "sound.gguf", "granitemoe", experts=3, layers=1, format="Q8_0")
    sound, rng, outcomes = path.read_bytes(), random.Random(0), set()
    vocabulary, tail = sound.index(b"tokenizer.ggml.tokens"), sound.index(b"tokenizer.ggml.bos")
    regions = [(0, vocabulary), (tail, sound.index(b"ffn_gate_inp") + 60), (0, len(sound))]
    for trial in range(300):
        damaged = bytearray(sound)
        for _ in range(rng.choice([1, 1, 3])):
            damaged[rng.randrange(*rng.choice(regions))] = rng.choice(
                [0, 1, 2, 0x7F, 0xFF, rng.randrange(256)]
            )
        (path := tmp_path / f"{trial}.gguf").write_bytes(damaged)
        outcomes.add(load_and_run(path))
    assert outcomes == {True, False}


def test_fuzzed_settings(tmp_path):
    metadata, tensors = tiny_model("granitemoe", experts=3, layers=1)
    extra = "dimension_count freq_base scaling.factor scaling.attn_factor scaling.original_context_length"
    keys = [key for key in metadata if key.startswith("granitemoe")]
    keys += [f"granitemoe.rope.{name}" for name in extra.split()]
    values = [0, 1, 2, 3, 2**32 - 1, 0.0, 1.0, -1.0, 1e-44, 1e-29, 1e29, 3e38, float("nan"), "x", True, [1]]
    rng, outcomes = random.Random(0), set()
    for trial in range(200):
        changes = {rng.choice(keys): rng.choice(values) for _ in range(rng.choice([1, 2]))}
        changes["granitemoe.rope.scaling.type"] = rng.choice(["none", "linear", "yarn"])
        outcomes.add(load_and_run(write_gguf(tmp_path / f"{trial}.gguf", metadata | changes, tensors)))
    assert outcomes == {True, False}
