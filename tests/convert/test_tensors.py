import json
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from puna.convert import convert, weights
from puna.errors import InputError, ModelFileError, ModelNotFoundError, PunaError, UnsupportedError
from puna.formats.reader import is_gguf
from tests.convert.checkpoints import (
    CONFIG,
    HIDDEN,
    KV_WIDTH,
    WIDTH,
    byte_level_tokenizer,
    dense_tensors,
    random,
    tensors_with,
    write_checkpoint,
)

LAYER = "model.layers.0"
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}


@pytest.fixture(autouse=True)
def awkward_pieces(monkeypatch):
    """Five rows at a time, so that pieces end in the middle of heads."""
    monkeypatch.setattr(weights, "PIECE_SIZE", 5 * WIDTH)


def floats(file):
    return {name: each.to_floats() for name, each in file.tensors.items()}


@pytest.mark.parametrize("shards", [1, 3])
def test_tensors_get_their_names_and_rope_pairs_their_order(converted, shards):
    biases = {f"{LAYER}.self_attn.{n}_proj.bias": random(WIDTH if n in "qo" else KV_WIDTH) for n in "qkvo"}
    source = dense_tensors() | biases | {f"{LAYER}.self_attn.rotary_emb.inv_freq": random(8)}
    found = floats(converted(source, config={"attention_bias": True}, shards=shards))
    order = [16 * head + half + row for head in range(4) for row in range(8) for half in (0, 8)]
    assert len(found) == len(source) - 1
    for kind in ("weight", "bias"):
        assert np.array_equal(
            found[f"blk.0.attn_q.{kind}"], source[f"{LAYER}.self_attn.q_proj.{kind}"][order]
        )
        assert np.array_equal(
            found[f"blk.0.attn_k.{kind}"], source[f"{LAYER}.self_attn.k_proj.{kind}"][order[:32]]
        )
        assert np.array_equal(found[f"blk.0.attn_v.{kind}"], source[f"{LAYER}.self_attn.v_proj.{kind}"])
    assert np.array_equal(found["blk.0.ffn_up.weight"], source[f"{LAYER}.mlp.up_proj.weight"])
    assert np.array_equal(found["output.weight"], source["lm_head.weight"])


@pytest.mark.parametrize(
    ("file_type", "expected"), [("f16", "F16 F16 F32"), ("bf16", "BF16 BF16 F32"), ("q8_0", "Q8_0 F16 F32")]
)
def test_types(converted, file_type, expected):
    source = {name: values.astype(ml_dtypes.bfloat16) for name, values in dense_tensors().items()}
    tensors = converted(source, file_type).tensors
    assert [
        tensors[f"blk.0.ffn_{name}.weight"].format.name for name in ("up", "down", "norm")
    ] == expected.split()
    original = source["lm_head.weight"].astype(np.float32)
    assert np.abs(tensors["output.weight"].to_floats() - original).max() <= np.abs(original).max() / 200


def test_a_tied_output_is_stored_only_if_it_differs(converted):
    source, tied = dense_tensors(), {"tie_word_embeddings": True}
    assert "output.weight" in converted(source, config=tied).tensors
    source["lm_head.weight"] = source["model.embed_tokens.weight"]
    assert "output.weight" not in converted(source, config=tied).tensors
    del source["lm_head.weight"]
    assert "output.weight" not in converted(source, config=tied).tensors
    with pytest.raises(ModelFileError, match="lacks the tensor 'lm_head"):
        converted(source)


@pytest.mark.parametrize("layout", ["one by one", "fused", "granite"])
def test_every_layout_of_experts_gives_the_same_tensors(converted, layout):
    gate, up, down, router = (
        random(3, HIDDEN, WIDTH),
        random(3, HIDDEN, WIDTH),
        random(3, WIDTH, HIDDEN),
        random(3, WIDTH),
    )
    both, moe = np.concatenate([gate, up], axis=1), "block_sparse_moe"
    each = {
        f"{moe}.experts.{n}.w{w}.weight": x[n] for n in range(3) for w, x in [(1, gate), (2, down), (3, up)]
    }
    layer = {
        "one by one": {f"{moe}.gate.weight": router, **each},
        "fused": {"mlp.gate.weight": router, "mlp.experts.gate_up_proj": both, "mlp.experts.down_proj": down},
        "granite": {
            f"{moe}.router.layer.weight": router,
            f"{moe}.input_linear.weight": both,
            f"{moe}.output_linear.weight": down,
        },
    }[layout]
    file = converted(tensors_with(layer), "f16", config={"architectures": ["MixtralForCausalLM"], **EXPERTS})
    assert (file.metadata["llama.expert_count"], file.metadata["llama.rope.freq_base"]) == (3, 1e6)
    assert np.array_equal(floats(file)["blk.0.ffn_gate_inp.weight"], router)
    for name, values in {"gate": gate, "up": up, "down": down}.items():
        assert np.array_equal(floats(file)[f"blk.0.ffn_{name}_exps.weight"], values.astype(np.float16))


def test_granites_scales_and_shared_expert(converted):
    layer = {
        "block_sparse_moe.router.weight": random(3, WIDTH),
        "block_sparse_moe.experts.gate_up_proj": random(3, 2 * HIDDEN, WIDTH),
        "block_sparse_moe.experts.down_proj": random(3, WIDTH, HIDDEN),
        "shared_mlp.input_linear.weight": (shared := random(2 * 12, WIDTH)),
        "shared_mlp.output_linear.weight": random(WIDTH, 12),
    }
    config = {"architectures": ["GraniteMoeSharedForCausalLM"], "shared_intermediate_size": 12, **EXPERTS}
    file = converted(tensors_with(layer), config=config | {"embedding_multiplier": 12, "logits_scaling": 6.0})
    scales = ["embedding_scale", "logit_scale", "attention.scale", "residual_scale"]
    assert [file.metadata[f"granitemoe.{name}"] for name in scales] == [12, 6, 1, 1]
    assert np.array_equal(floats(file)["blk.0.ffn_gate_shexp.weight"], shared[:12])
    assert np.array_equal(floats(file)["blk.0.ffn_up_shexp.weight"], shared[12:])


def test_a_sliding_window_bounds_the_context(converted, caplog):
    mistral = {"architectures": ["MistralForCausalLM"], "max_position_embeddings": 9000}
    windows = [{"sliding_window": None}, {}, {"sliding_window": 100}]
    contexts = [converted(config=mistral | each).metadata["llama.context_length"] for each in windows]
    assert contexts == [9000, 4096, 100] and "cut to its 100 tokens" in caplog.text


def test_rope_settings_in_both_spellings(converted):
    yarn = {"factor": 4.0, "original_max_position_embeddings": 64}
    for config in [
        {"rope_theta": 500, "rope_scaling": {"type": "yarn", **yarn}},
        {"rope_parameters": {"rope_type": "yarn", "rope_theta": 500.0, **yarn}},
    ]:
        metadata = converted(config=config).metadata
        keys = ["freq_base", "scaling.type", "scaling.factor", "scaling.original_context_length"]
        assert [metadata[f"llama.rope.{key}"] for key in keys] == [500, "yarn", 4, 64]


def test_llama3_scaling_slows_only_the_long_waves(converted):
    scaling = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 40}
    divisors = floats(converted(config={"rope_scaling": scaling}))["rope_freqs.weight"]
    share = (40 * 10_000 ** (-1 / 8) / (2 * np.pi) - 1) / 3
    assert divisors == pytest.approx([1, 1 / (share + (1 - share) / 8), 8, 8, 8, 8, 8, 8])


@pytest.mark.parametrize(
    ("error", "cause", "changes"),
    [
        (UnsupportedError, "architecture 'Bert'", {"config": {"architectures": ["Bert"]}}),
        (UnsupportedError, "hidden_act to 'gelu'", {"config": {"hidden_act": "gelu"}}),
        (UnsupportedError, "partial_rotary_factor", {"config": {"partial_rotary_factor": 0.5}}),
        (UnsupportedError, "scaling 'longrope'", {"config": {"rope_scaling": {"type": "longrope"}}}),
        (UnsupportedError, "between layers", {"config": {"rope_parameters": {"full_attention": {}}}}),
        (UnsupportedError, "already quantized", {"config": {"quantization_config": {"bits": 4}}}),
        (UnsupportedError, "code of its own", {"config": {"auto_map": {"AutoModelForCausalLM": "x.Y"}}}),
        (UnsupportedError, "no place for tensor 'extra'", {"extra": {"extra": random(2)}}),
        (UnsupportedError, "is I8", {"extra": {"model.norm.weight": np.zeros(WIDTH, np.int8)}}),
        (ModelFileError, "NaN", {"extra": {"model.norm.weight": np.full(WIDTH, np.nan, np.float32)}}),
        (InputError, "too large for F16", {"extra": {"lm_head.weight": random(264, WIDTH) * 1e6}}),
        (ModelFileError, r"implies \(50, 64\)", {"config": {"intermediate_size": 50}}),
        (ModelFileError, "lacks the tensor 'model.layers.1", {"config": {"num_hidden_layers": 10**9}}),
        (ModelFileError, "'hidden_size' must be an integer", {"config": {"hidden_size": "64"}}),
        (ModelFileError, "'num_attention_heads' must be from 1", {"config": {"num_attention_heads": 0}}),
        (ModelFileError, "config.json is not valid JSON", {"files": {"config.json": "{"}}),
        (ModelFileError, "Git LFS pointer", {"files": {"model.safetensors": "version https://git-lfs"}}),
        (ModelNotFoundError, "no config.json", {"files": {"config.json": None}}),
        (ModelNotFoundError, "00002-of", {"shards": 2, "files": {"model-00002-of-00002.safetensors": None}}),
    ],
)
def test_what_cannot_be_converted_is_named(converted, tmp_path, error, cause, changes):
    keywords = {name: value for name, value in changes.items() if name != "extra"}
    with pytest.raises(error, match=cause):
        converted(dense_tensors() | changes.get("extra", {}), "f16", **keywords)
    assert not list(tmp_path.rglob("*out.gguf*"))


def test_a_nan_is_found_before_any_tensor_is_quantized(tmp_path):
    tensors, reports = dense_tensors(), []
    for name in ("lm_head.weight", "model.layers.0.mlp.down_proj.weight"):
        folder = write_checkpoint(tmp_path / name, tensors | {name: tensors[name] * np.nan})
        with pytest.raises(ModelFileError, match="NaN"):
            convert(folder, tmp_path / "out.gguf", "q4_0", reports.append)
    assert {each.done for each in reports} == {0}


def test_any_mistyped_setting_is_harmless_or_gets_one_line(tmp_path):
    def places(value):
        for key in list(value)[:12] if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list) and key != "vocab":
                yield from places(value[key])

    rope = {"rope_type": "yarn", "factor": 2.0, "beta_fast": 8, "rope_theta": 100.0}
    files = {
        "config.json": CONFIG | {"rope_parameters": rope, "eos_token_id": [1]},
        "tokenizer.json": byte_level_tokenizer(),
        "tokenizer_config.json": {
            "bos_token": {"content": "<s>"},
            "chat_template": "x",
            "add_bos_token": True,
        },
    }
    folder, refused = write_checkpoint(tmp_path / "tiny", files=json.loads(json.dumps(files))), 0
    rng, oddities = (
        np.random.default_rng(0),
        [None, -1, 0, 10**400, 1e-300, 0.5, "", "\ud800", True, [], [[]], {}],
    )
    for name, content in json.loads(json.dumps(files)).items():
        for holder, key in list(places(content)):
            sound = holder[key]
            for index in rng.choice(len(oddities), 3, replace=False):
                holder[key] = oddities[index]
                (folder / name).write_text(json.dumps(content))
                try:
                    convert(folder, tmp_path / "out.gguf", "f32")
                except PunaError as error:
                    assert "\n" not in str(error)
                    refused += 1
            holder[key] = sound
        (folder / name).write_text(json.dumps(content))
    assert refused > 100


def test_the_source_is_never_overwritten(tmp_path):
    folder = write_checkpoint(tmp_path / "tiny")
    before = (folder / "model.safetensors").read_bytes()
    for output in [folder / "model.safetensors", folder / "config.json", folder]:
        with pytest.raises(InputError, match=r"will not replace|not a regular file"):
            convert(folder, output, "f16")
    assert (folder / "model.safetensors").read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_conversion_leaves_no_model_and_the_next_clears_up(tmp_path):
    folder, output = write_checkpoint(tmp_path / "tiny"), tmp_path / "out" / "m[1].gguf"
    output.parent.mkdir()
    code = (
        "import os, sys, pathlib; from puna.convert import convert;"
        "die = lambda progress: progress.done == progress.total and os.kill(os.getpid(), 9);"
        "convert(*map(pathlib.Path, sys.argv[1:]), 'f32', die)"
    )
    assert subprocess.run([sys.executable, "-c", code, folder, output]).returncode == -signal.SIGKILL
    assert [is_gguf(path) for path in output.parent.iterdir()] == [False]
    reports = []
    convert(folder, output, "q8_0", reports.append)
    assert list(output.parent.iterdir()) == [output]
    assert [each.done for each in reports] == sorted({each.done for each in reports})
    assert (reports[0].done, reports[-1].done) == (0, reports[-1].total)


def test_a_factor_on_top_of_the_magnitude_that_yarn_implies(converted):
    scaling = {
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 64,
        "attn_factor": 0.878,
    }
    metadata = converted(config={"rope_scaling": scaling}).metadata
    assert metadata["llama.rope.scaling.attn_factor"] == pytest.approx(0.878)
