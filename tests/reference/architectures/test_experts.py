"""The architectures with experts, against transformers and llama.cpp."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import puna
from benchmarks.llama import Llama
from puna.formats.reader import read_gguf
from puna.hub import convert_to
from tests.designs.experts import GATES, TINY, WithMXFP4, attention
from tests.reference.witnesses import SHAPE, check_with_both, check_with_llama, errors, random_checkpoint


def yarn(**settings):
    usual = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 128}
    return {"rope_parameters": usual | settings}


QWEN = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 40}
GPT_OSS = {
    "num_local_experts": 5, "num_experts_per_tok": 3, "head_dim": 24, "sliding_window": 40,
    "intermediate_size": 64,
}  # fmt: skip
DEEPSEEK = {
    "n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 40, "first_k_dense_replace": 1,
    "num_key_value_heads": 6, "kv_lora_rank": 64, "q_lora_rank": 56, "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 24, "v_head_dim": 20, "routed_scaling_factor": 2.5,
}  # fmt: skip
V2, V3 = yarn(mscale=0.707, mscale_all_dim=0.707), yarn(mscale=1.0, mscale_all_dim=1.0)
GROUPS = {"n_group": 4, "topk_group": 2}

CHECKPOINTS = {
    "qwen2moe": ("qwen2_moe", QWEN | {"shared_expert_intermediate_size": 72}),
    "qwen3moe": ("qwen3_moe", QWEN | {"norm_topk_prob": True, "head_dim": 24}),
    "gpt-oss with a truncated ramp": ("gpt_oss", GPT_OSS | yarn(truncate=True)),
    "deepseek v2 lite": ("deepseek_v2", DEEPSEEK | V2 | {"q_lora_rank": None}),
    "deepseek v3": ("deepseek_v3", DEEPSEEK | V3 | GROUPS),
}
# llama.cpp always truncates YaRN's ramp, ignores its betas, and judges every group by two experts.
DISPUTED = {
    "gpt-oss": ("gpt_oss", GPT_OSS | yarn(truncate=False)),
    "kimi k2": (
        "deepseek_v3",
        DEEPSEEK | {"n_group": 1, "topk_group": 1} | yarn(mscale=1.0, mscale_all_dim=1.0, beta_fast=1.0),
    ),
    "deepseek v2": (
        "deepseek_v2",
        DEEPSEEK | V2 | GROUPS | {"topk_method": "group_limited_greedy", "first_k_dense_replace": 0},
    ),
}


def varied(name, more, without=(), **others):
    settings = {key: value for key, value in TINY[name].settings.items() if not key.endswith(without)}
    return replace(TINY[name], settings=settings | more, **others)


FILES = {
    "qwen2moe with no widths of experts": varied(
        "qwen2moe", {"feed_forward_length": 192}, ("feed_forward_length",)
    ),
    "gpt-oss past its clamps": replace(
        TINY["gpt-oss"], values={"(gate|up)_exps.bias": lambda rng, shape: rng.normal(0, 6, shape)}
    ),
    "deepseek2 with one attn_kv_b": varied(
        "deepseek2",
        attention(head_count_kv=4, key_length=64, value_length=40),
        ("_mla", "gating_func", "group_count", "group_used_count", "weights_norm"),
        present=rf"{GATES}|attn_kv_b\.weight",
    ),
    "deepseek2 with growing queries": varied(
        "deepseek2", attention(temperature_scale=0.4, temperature_length=16), ()
    ),
    "deepseek2 with fused experts": replace(TINY["deepseek2"], present=rf"{GATES}|gate_up_exps\.weight"),
}


@pytest.mark.parametrize("case", CHECKPOINTS | DISPUTED)
def test_a_checkpoint(case, tmp_path):
    kind, settings = (CHECKPOINTS | DISPUTED)[case]
    check_with_both(*random_checkpoint(tmp_path, kind, SHAPE | settings), llama_agrees=case in CHECKPOINTS)


@pytest.mark.parametrize("case", FILES)
def test_a_variant_of_a_file(case, tmp_path):
    check_with_llama(FILES[case].write(tmp_path / "model.gguf"))


def test_gpt_oss_with_mxfp4_experts(tmp_path):
    path, tokens = WithMXFP4(**vars(TINY["gpt-oss"])).write(tmp_path / "model.gguf"), list(range(200))
    with Llama(path, context=512) as llama:
        wanted = llama.logits(tokens)
    assert np.median(errors(puna.Model(path), tokens, wanted)) < 1e-2  # Both round activations to bytes.


def rewritten(folder, tensors, settings):
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | settings)
    )
    convert_to(folder, folder / "rewritten.gguf", "f32")
    return folder / "rewritten.gguf"


def test_mxfp4_is_carried_over_exactly(tmp_path):
    random_checkpoint(tmp_path, "gpt_oss", SHAPE | GPT_OSS)
    plain = load_file(tmp_path / "model.safetensors")
    packed = dict(plain)
    for name in [name for name in plain if name.endswith("_proj")]:
        count, columns, rows = packed.pop(name).shape
        blocks = torch.randint(256, (count, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(118, 126, blocks.shape[:-1], dtype=torch.uint8)
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks, scales).float().contiguous()
    wanted = {
        name: each.to_floats().copy()
        for name, each in read_gguf(rewritten(tmp_path, plain, {})).tensors.items()
    }
    tensors = read_gguf(
        rewritten(tmp_path, packed, {"quantization_config": {"quant_method": "mxfp4"}})
    ).tensors
    assert sum(each.format.name == "MXFP4" for each in tensors.values()) == 6
    for name, values in wanted.items():
        np.testing.assert_array_equal(tensors[name].to_floats(), values)


def test_deepseek_v3_as_published(tmp_path):
    """With older keys, code of its own, a bias for choosing, and a layer that guesses further tokens."""
    model, _ = random_checkpoint(tmp_path, "deepseek_v3", SHAPE | DEEPSEEK | V3 | GROUPS)
    tensors = load_file(tmp_path / "model.safetensors") | {"model.layers.2.enorm.weight": torch.ones(96)}
    bias = model.model.layers[1].mlp.gate.e_score_correction_bias.normal_(0, 0.2)
    tensors["model.layers.1.mlp.gate.e_score_correction_bias"] = bias
    scaling = {
        "type": "yarn",
        "factor": 4,
        "original_max_position_embeddings": 128,
        "mscale": 1,
        "mscale_all_dim": 1,
    }
    settings = {
        "auto_map": {"AutoModel": "modeling_deepseek.DeepseekV3Model"}, "num_nextn_predict_layers": 1,
        "rope_parameters": None, "rope_scaling": scaling, "rope_theta": 500, "head_dim": None,
        "scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1,
    }  # fmt: skip
    check_with_both(model, rewritten(tmp_path, tensors, settings))
