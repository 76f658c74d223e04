"""The Gemmas, in each form that their checkpoints and files have been published in."""

import json
from dataclasses import replace

import pytest
import torch
import transformers

from puna.hub import convert_to
from tests.designs.gemma import TINY
from tests.reference.witnesses import SHAPE, check_with_both, check_with_llama, random_checkpoint
from tests.tiny_models import write_gguf

HEADS = {"head_dim": 24, "query_pre_attn_scalar": 24}
WINDOWS = {"num_hidden_layers": 4, "sliding_window": 70}
PATTERN = {"layer_types": ["sliding_attention", "full_attention"] * 2}
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0}
GEMMA3 = HEADS | WINDOWS | {"num_hidden_layers": 7}
LINEAR = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 300.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
GEMMA4 = WINDOWS | PATTERN | {"head_dim": 16, "global_head_dim": 32, "final_logit_softcapping": 5.0}
SMALL = {
    "hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": 49152, "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}  # fmt: skip
DENSE = {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
EXPERTS = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 3, "moe_intermediate_size": 40}
CASES = {
    "gemma": ("gemma", {"head_dim": 24}),
    "gemma2": ("gemma2", HEADS | WINDOWS | CAPS),
    "gemma2 with its own scale": ("gemma2", HEADS | WINDOWS | {"query_pre_attn_scalar": 9}),
    "gemma2 without caps": ("gemma2", HEADS | WINDOWS | dict.fromkeys(CAPS)),
    "gemma2 27B": ("gemma2", HEADS | WINDOWS | {"num_hidden_layers": 46, "query_pre_attn_scalar": 16}),
    "gemma3": ("gemma3_text", GEMMA3 | LINEAR),
    "gemma3 with its own scale": ("gemma3_text", GEMMA3 | {"query_pre_attn_scalar": 40}),
    "gemma3 27B": ("gemma3_text", GEMMA3 | {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}),
    "gemma3 without windows": (
        "gemma3_text",
        HEADS | {"sliding_window_pattern": 1, "rope_scaling": YARN, "final_logit_softcapping": 5.0}
        | {"tie_word_embeddings": False},
    ),
    "gemma4 small": ("gemma4_text", GEMMA4 | SMALL),
    "gemma4 dense": ("gemma4_text", GEMMA4 | DENSE),
    "gemma4 with experts": ("gemma4_text", GEMMA4 | DENSE | EXPERTS),
    "gemma4 unified": ("gemma4_unified_text", GEMMA4 | DENSE),
}  # fmt: skip
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def convert_again(model, folder, change=lambda config: None):
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    change(config.get("text_config", config))
    (folder / "config.json").write_text(json.dumps(config))
    convert_to(folder, folder / "model.gguf", "f32")
    return folder / "model.gguf"


def with_trained_scales(model):
    """Gemma 4's scores have no scale but their norms', and each of its layers has one for its output."""
    for name, values in model.state_dict().items():
        if name.endswith("layer_scalar"):
            values.uniform_(0.5, 1.5)
        elif "gemma4" in model.config.model_type and name.endswith("q_norm.weight"):
            values *= 0.25
    return model


@pytest.mark.parametrize("case", CASES)
def test_logits(case, tmp_path):
    kind, settings = CASES[case]
    model = with_trained_scales(random_checkpoint(tmp_path, kind, SHAPE | settings)[0])
    check_with_both(model, convert_again(model, tmp_path))


def as_gemma3_was_published(config):
    for key in ("layer_types", "rope_parameters", *HEADS, "rms_norm_eps", "tie_word_embeddings"):
        del config[key]
    config |= LINEAR


def as_gemma4_was_published(config):
    del config["per_layer_config"]
    config |= {"global_head_dim": 32, "num_global_key_value_heads": 1}


@pytest.mark.parametrize(
    ("kind", "text", "change"),
    [
        ("gemma3", GEMMA3 | LINEAR | dict.fromkeys(HEADS, 256), as_gemma3_was_published),
        ("gemma4", GEMMA4 | DENSE | SMALL, as_gemma4_was_published),
    ],
)
def test_the_text_part_of_a_model_that_also_sees(kind, text, change, tmp_path):
    transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(
        tmp_path
    )
    torch.manual_seed(0)
    text = SHAPE | text | {"vocab_size": 49152}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=VISION)
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    model = with_trained_scales(model.eval().requires_grad_(False))
    check_with_both(model, convert_again(model, tmp_path, change))


def test_the_first_files_of_gemma2_state_no_window_or_caps(tmp_path):
    design = TINY["gemma2"]
    settings = {
        key: value for key, value in design.settings.items() if "cap" not in key and "window" not in key
    }
    check_with_llama(replace(design, settings=settings).write(tmp_path / "model.gguf"))


def test_gemma4_with_fused_matrices(tmp_path):
    design = TINY["gemma4"]
    check_with_llama(
        replace(design, present=design.present + "|attn_qkv.w|gate_up_exps.w").write(tmp_path / "model.gguf")
    )


def test_gemma4_with_keys_in_layers_that_do_not_use_them(tmp_path):
    metadata, tensors = TINY["gemma4"].parts()
    unused = {
        f"blk.2.attn_{part}.weight": tensors[f"blk.0.attn_{part}.weight"] for part in ("k", "v", "k_norm")
    }
    check_with_llama(write_gguf(tmp_path / "model.gguf", metadata, tensors | unused))
