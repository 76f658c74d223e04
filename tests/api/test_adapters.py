from contextlib import closing

import numpy as np
import pytest

import puna
from puna.backends.cpu.plan import Plan
from puna.backends.cpu.settings import Settings
from puna.errors import InputError, ModelFileError, StateError
from puna.formats.adapters import EMBEDDING, read_adapter, write_adapter
from puna.formats.control_vectors import write_control_vector
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.graph.ops import AdapterScale
from puna.jit import host
from puna.models import build_network
from puna.models.adapting import with_adapter
from tests.tensors import stored
from tests.tiny_adapters import product, random_factors, write_random_adapter
from tests.tiny_models import tiny_model, write_gguf, write_tiny_model

PROMPT = list(range(5, 80))
GREEDY = {"max_tokens": 4, "temperature": 0, "logprobs": 3}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    base = write_tiny_model(folder / "base.gguf")
    return base, *(write_random_adapter(folder / f"{seed}.gguf", base, seed=seed) for seed in (1, 2))


@pytest.fixture(scope="module")
def adapted(files):
    with puna.Model(files[0], lora=[files[1], (files[2], -0.5)], threads=1) as model:
        yield model


def defined_logits(path):
    chunk = Chunk(PROMPT, range(len(PROMPT)), 0, [0, 1, 2], len(PROMPT))
    return Interpreter(build_network(read_gguf(path)).results["logits"]).run([chunk])


def test_adapters_act_as_changed_weights(files, adapted, tmp_path):
    metadata, tensors = tiny_model()
    for seed, scale in [(1, 1), (2, -0.5)]:
        for name, (a, b) in random_factors(files[0], seed=seed).items():
            tensors[name] = stored(tensors[name].to_floats() + scale * 6 / 4 * b @ a)
    expected = defined_logits(write_gguf(tmp_path / "changed.gguf", metadata, tensors))
    assert np.abs(expected - defined_logits(files[0])).max() > 1
    np.testing.assert_allclose(adapted.logits(PROMPT), expected, atol=0.02)


def test_a_fused_matrix_is_adapted_part_by_part(tmp_path):
    metadata, tensors = tiny_model(layers=1)
    parts = [tensors.pop(f"blk.0.attn_{part}.weight").to_floats() for part in "qkv"]
    tensors[name := "blk.0.attn_qkv.weight"] = stored(np.vstack(parts))
    base = write_gguf(tmp_path / "base.gguf", metadata, tensors)
    a, b = random_factors(base)[name]
    write_adapter(tmp_path / "lora.gguf", "llama", 0, {name: (a, b)})
    tensors[name] = stored(np.vstack(parts) + b @ a)
    expected = defined_logits(write_gguf(tmp_path / "changed.gguf", metadata, tensors))
    with puna.Model(base, lora=tmp_path / "lora.gguf", threads=1) as model:
        np.testing.assert_allclose(model.logits(PROMPT), expected, atol=0.02)


def test_experts_and_the_embedding_are_adapted_with_the_same_bits_in_any_batch(tmp_path):
    metadata, tensors = tiny_model(experts=4)
    base = write_gguf(tmp_path / "base.gguf", metadata, tensors)
    adapter = write_random_adapter(tmp_path / "lora.gguf", base, alpha=2, embedding=True)
    for name, (a, b) in random_factors(base, embedding=True).items():
        tensors[name] = stored(tensors[name].to_floats() + product(name, a, b) / 2)
    expected, choices = (
        defined_logits(write_gguf(tmp_path / "changed.gguf", metadata, tensors)),
        [[], [1], [-2]],
    )
    with puna.Model(base, lora=adapter, threads=1) as model:
        # Rounding the cache may tip a near tie between two experts.
        assert np.quantile(np.abs(model.logits(PROMPT) - expected).max(axis=1), 0.9) < 0.02
        streams = [model.stream(PROMPT[:30], lora_scales=each, **GREEDY) for each in choices]
        together = [each.result().logprobs for each in streams]
        assert together == [
            model.generate(PROMPT[:30], lora_scales=each, **GREEDY).logprobs for each in choices
        ]
    with puna.Model(base, threads=1) as plain:
        assert plain.generate(PROMPT[:30], **GREEDY).logprobs == together[0] != together[1]


def test_the_plan_follows_the_definition_and_leaves_input_vectors_alone(files, tmp_path):
    file, rng = read_gguf(files[0]), np.random.default_rng(0)
    factors = {EMBEDDING: random_factors(files[0], embedding=True)[EMBEDDING]}
    write_adapter(tmp_path / "lora.gguf", "llama", 0, factors)
    bare = build_network(file).results
    results = with_adapter(bare, file, read_adapter(tmp_path / "lora.gguf"), AdapterScale(0, 1))
    vectors = rng.normal(size=(3, 64)).astype(np.float32)
    batch = [Chunk([7] * 3, range(3), 0, [0], 3, vectors=vectors), Chunk([7] * 3, range(3), 0, [1], 3)]
    wanted, without = (Interpreter(each["logits"]).run(batch) for each in (results, bare))
    assert (wanted[:3] == without[:3]).all() and np.abs(wanted - without).max() > 0.1
    with closing(Plan(results, Settings(isa=host.selected(), threads=1, max_tokens=8, page_count=2))) as plan:
        np.testing.assert_allclose(plan.run(batch), wanted, atol=0.02)


def test_an_adapter_that_no_request_uses_is_not_computed(files, tmp_path):
    """Its products would overflow, and nothing times infinity is NaN."""
    huge = {"blk.0.attn_q.weight": (np.full((2, 64), 3e38), np.ones((64, 2)))}
    write_adapter(tmp_path / "huge.gguf", "llama", 0, huge)
    with puna.Model(files[0], lora={tmp_path / "huge.gguf": 0}) as idle, puna.Model(files[0]) as plain:
        assert (idle.logits(PROMPT) == plain.logits(PROMPT)).all()


def test_requests_share_steps_but_not_prefixes(files, adapted):
    choices = [[], {1: 2.0}, [0.5]]
    streams = [adapted.stream(PROMPT, lora_scales=each, **GREEDY) for each in choices]
    together = [each.result().logprobs for each in streams]
    again = [adapted.generate(PROMPT, lora_scales=each, **GREEDY) for each in choices]
    assert [each.usage.cached_tokens for each in again] == [64] * 3
    for lora, first, second in zip([(), {files[2]: 2}, [(files[1], 0.5)]], together, again, strict=True):
        with puna.Model(files[0], lora=lora, threads=1) as alone:
            assert alone.generate(PROMPT, **GREEDY).logprobs == first == second.logprobs


def test_a_state_belongs_to_its_scales(files, adapted):
    bare, scaled = adapted.sequence(lora_scales=[]), adapted.sequence(lora_scales=[3])
    for sequence in (bare, scaled):
        sequence.extend(PROMPT)
    with puna.Model(files[0], threads=1) as plain:
        (sequence := plain.sequence()).extend(PROMPT)
        assert sequence.to_bytes() == bare.to_bytes()
    with pytest.raises(StateError, match="adapters"):
        adapted.sequence().load(scaled.to_bytes())
    with pytest.raises(InputError, match="keeps its lora_scales"):
        adapted.generate(PROMPT, sequence=scaled, lora_scales=[1])
    (loaded := adapted.sequence(lora_scales=[3])).load(scaled.to_bytes())
    expected = adapted.generate([*PROMPT, 9], lora_scales=[3], **GREEDY).logprobs
    for sequence in (loaded, scaled.copy()):
        assert adapted.generate([*PROMPT, 9], sequence=sequence, **GREEDY).logprobs == expected


@pytest.mark.parametrize("scales", [{2: 1}, {-1: 1}, [1, 1, 1], [float("nan")], "a", {"a.gguf": 1}])
def test_bad_scales_are_refused(adapted, scales):
    with pytest.raises(InputError, match=r"lora|id"):
        adapted.generate(PROMPT, lora_scales=scales)


@pytest.mark.parametrize(
    ("architecture", "name", "a", "error", "message"),
    [
        ("qwen2", "blk.0.attn_q", np.ones((2, 64)), InputError, "another model.*qwen2"),
        ("llama", "blk.7.attn_q", np.ones((2, 64)), InputError, "another model.*blk.7"),
        ("llama", "blk.0.attn_q", np.ones((2, 32)), InputError, r"another model.*\(64, 32\)"),
        ("llama", "blk.0.attn_q", np.ones((3, 64)), ModelFileError, "factors"),
        ("llama", "blk.0.attn_q", np.full((2, 64), np.nan), ModelFileError, "NaN"),
        ("llama", "token_embd", np.ones((2, 64)), ModelFileError, "factors"),
        ("llama", "token_embd", np.ones((9, 2)), InputError, r"another model.*\(9, 64\)"),
        ("llama", "blk.0.ffn_up_exps", np.ones((4, 2, 64)), ModelFileError, "factors"),
    ],
)
def test_bad_adapters_are_refused(files, tmp_path, architecture, name, a, error, message):
    write_adapter(tmp_path / "bad.gguf", architecture, 1, {f"{name}.weight": (a, np.ones((64, 2)))})
    with pytest.raises(error, match=message):
        puna.Model(files[0], lora=tmp_path / "bad.gguf")


def test_a_control_vector_acts_as_a_bias_in_its_layers(tmp_path):
    metadata, tensors = tiny_model(layers=4)
    base, vector = write_gguf(tmp_path / "base.gguf", metadata, tensors), tmp_path / "vector.gguf"
    directions = dict(enumerate(np.random.default_rng(0).normal(size=(3, 64)), 1))
    write_control_vector(vector, "llama", directions)
    tensors |= {f"blk.{layer}.ffn_down.bias": stored(-0.5 * directions[layer]) for layer in (2, 3)}
    expected = defined_logits(write_gguf(tmp_path / "biased.gguf", metadata, tensors))
    with puna.Model(base, control_vectors={vector: -0.5}, control_vector_layers=(2, 9), threads=1) as model:
        np.testing.assert_allclose(model.logits(PROMPT), expected, atol=0.02)
        state = model.sequence().to_bytes()
    with puna.Model(base, threads=1) as model, pytest.raises(StateError, match="steering"):
        model.sequence().load(state)
    with pytest.raises(InputError, match="layers 5 to 9"):
        puna.Model(base, control_vectors=vector, control_vector_layers=(5, 9))


def test_a_file_of_another_kind_or_width_is_refused(files, tmp_path):
    write_control_vector(vector := tmp_path / "vector.gguf", "llama", {1: np.ones(32)})
    with pytest.raises(InputError, match="another model"):
        puna.Model(files[0], control_vectors=vector)
    with pytest.raises(ModelFileError, match="a LoRA adapter, not a control vector"):
        puna.Model(files[0], control_vectors=files[1])
    with pytest.raises(ModelFileError, match="a control vector, not a LoRA adapter"):
        puna.Model(files[0], lora=vector)
    with pytest.raises(ModelFileError, match="puna lora convert"):
        puna.Model(files[0], lora=tmp_path)
    write_control_vector(vector, "llama", {0: np.ones(64)})
    with pytest.raises(ModelFileError, match="from 1 on"):
        puna.Model(files[0], control_vectors=vector)
