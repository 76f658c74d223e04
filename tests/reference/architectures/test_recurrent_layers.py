"""Granite 4, Qwen3.5 and RWKV-6."""

import json
from dataclasses import replace

import pytest
import transformers

import puna
from puna.formats.reader import read_gguf
from puna.hub import convert_to
from tests.designs import TINY
from tests.designs.recurrent import DELTA_NET, GATES, MAMBA, granite, qwen, rwkv
from tests.reference.test_architectures import GRANITE
from tests.reference.witnesses import SHAPE, check_with_both, check_with_llama, random_checkpoint

HYBRID = {
    **SHAPE, **GRANITE, "num_hidden_layers": 3, "shared_intermediate_size": 72, "num_local_experts": 0,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "mamba_n_heads": 8, "mamba_n_groups": 2, "mamba_d_state": 20, "mamba_chunk_size": 32,
}  # fmt: skip
ROUTED = {"num_local_experts": 5, "num_experts_per_tok": 3}
ATTENTION_ONLY = {"layer_types": ["full_attention"] * 3, "position_embedding_type": "rope"}
QWEN = {
    **SHAPE, "num_hidden_layers": 3, "head_dim": 32, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
    "linear_num_key_heads": 2, "linear_num_value_heads": 6,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
}  # fmt: skip
QWEN_EXPERTS = {
    "num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 40,
    "shared_expert_intermediate_size": 72,
}  # fmt: skip
CHECKPOINTS = {
    "granite, dense": ("granitemoehybrid", HYBRID | {"tie_word_embeddings": True}, "granitehybrid"),
    "granite, experts": ("granitemoehybrid", HYBRID | ROUTED, "granitehybrid"),
    "granite, rope": (
        "granitemoehybrid",
        HYBRID | {"position_embedding_type": "rope", "mamba_conv_bias": False, "mamba_d_conv": 3},
        "granitehybrid",
    ),
    "granite, attention": ("granitemoehybrid", HYBRID | ATTENTION_ONLY, "granite"),
    "granite, attention and experts": ("granitemoehybrid", HYBRID | ATTENTION_ONLY | ROUTED, "granitemoe"),
    "qwen": ("qwen3_5_text", QWEN, "qwen35"),
    "qwen, experts": ("qwen3_5_moe_text", QWEN | QWEN_EXPERTS, "qwen35moe"),
}
FILES = {
    "bamba": granite(
        MAMBA | {"rope.dimension_count": 12},
        GATES + r"|(conv1d|attn_[qkv]|attn_output|ffn_(gate|up|down))\.bias",
    ),
    "qwen, layers listed": qwen(
        DELTA_NET | {"attention.recurrent_layers": [False, True]}, GATES + "|^output.w"
    ),
    "qwen, fused experts": replace(TINY["qwen35moe"], present=GATES + r"|gate_up_exps\.weight"),
    "rwkv, blends apart": rwkv(96, 136, 32, 3, (32, 64), present="lerp_[wkvrg]", rescale_every_n_layers=2),
}


@pytest.mark.parametrize("case", CHECKPOINTS)
def test_a_checkpoint(case, tmp_path, caplog):
    kind, settings, architecture = CHECKPOINTS[case]
    model, path = random_checkpoint(tmp_path, kind, settings)
    check_with_both(model, path)
    assert read_gguf(path).metadata["general.architecture"] == architecture
    assert "no meaning" not in caplog.text


@pytest.mark.parametrize("case", FILES)
def test_a_variant_of_the_file(case, tmp_path):
    check_with_llama(FILES[case].write(tmp_path / "model.gguf"))


def converted_again(folder, **changes):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    convert_to(folder, folder / "again.gguf", "f32")
    return (folder / "again.gguf").read_bytes()


def test_granite_s_config_as_it_was_published(tmp_path):
    _, path = random_checkpoint(tmp_path, "granitemoehybrid", HYBRID)
    published = {
        "layer_types": ["mamba", "attention", "mamba"], "position_embedding_type": "nope",
        "num_experts_per_tok": 0,
        "rope_parameters": None, "rope_scaling": None, "rope_theta": 10000, "time_step_limit": None,
    }  # fmt: skip
    assert converted_again(tmp_path, **published) == path.read_bytes()
    with pytest.raises(puna.UnsupportedError, match="time_step_limit"):
        converted_again(tmp_path, time_step_limit=[0.0, 0.1])
    with pytest.raises(puna.ModelFileError, match="layer_types"):
        converted_again(tmp_path, layer_types=["mamba"])


@pytest.mark.parametrize(("kind", "experts"), [("qwen3_5", {}), ("qwen3_5_moe", QWEN_EXPERTS)])
def test_the_text_part_of_a_qwen_that_also_sees(kind, experts, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    rope = {
        "rope_type": "default",
        "rope_theta": 1e3,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
    }
    text = QWEN | experts | {"vocab_size": len(tokenizer), "rope_parameters": rope}
    if experts:
        del text["intermediate_size"]
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 96}
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval().requires_grad_(False)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    convert_to(tmp_path, tmp_path / "model.gguf", "f32")
    check_with_both(model, tmp_path / "model.gguf")
