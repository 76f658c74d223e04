"""Dream and LLaDA. transformers lacks both, but each equals a model that it has, under a full mask."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

import puna
from benchmarks.llama import Llama
from puna.hub import convert_to
from tests.designs.diffusion import TINY
from tests.reference.witnesses import LENGTH, SHAPE, HalfCache, check_with_llama, errors, random_checkpoint

MASK = 16
TEXT = "It's 1234 naïve cafés,\r\n\n   DON'T  #include <a.h>\n## 中文 e\u0301!"
LLADA_NAMES = {
    "model.embed_tokens": "model.transformer.wte", "model.norm": "model.transformer.ln_f",
    "lm_head": "model.transformer.ff_out", "model.layers": "model.transformer.blocks",
    "input_layernorm": "attn_norm", "post_attention_layernorm": "ff_norm", "self_attn.o_proj": "attn_out",
    "self_attn.": "", "mlp.gate_proj": "ff_proj", "mlp.up_proj": "up_proj", "mlp.down_proj": "ff_out",
}  # fmt: skip
LLADA_WORDS = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}|"
    r" ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def as_dream(folder):
    """With Qwen2's tokenizer in its two plain files."""
    model, _ = random_checkpoint(folder, "qwen2", SHAPE)
    code = {"AutoModel": "modeling_dream.DreamModel"}
    change(folder / "config.json", architectures=["DreamModel"], auto_map=code, mask_token_id=MASK)
    whole = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, merges = whole["model"]["vocab"], whole["model"]["merges"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in [("#version:", "0.2"), *merges]))
    added = {str(each["id"]): each for each in whole["added_tokens"]}
    change(folder / "tokenizer_config.json", tokenizer_class="DreamTokenizer", added_tokens_decoder=added)
    return model, transformers.Qwen2Tokenizer(vocab=vocabulary, merges=list(map(tuple, merges)))


def as_llada(folder, tied=False):
    model, _ = random_checkpoint(folder, "llama", SHAPE | {"tie_word_embeddings": tied, "rms_norm_eps": 1e-5})
    names = "|".join(map(re.escape, LLADA_NAMES))
    tensors = {
        re.sub(names, lambda old: LLADA_NAMES[old[0]], name): each.data
        for name, each in model.named_parameters()
    }
    save_file(tensors, folder / "model.safetensors")
    config = {
        "architectures": ["LLaDAModelLM"], "auto_map": {"AutoModel": "modeling_llada.LLaDAModelLM"},
        "d_model": 96, "mlp_hidden_size": 136, "n_layers": 2, "n_heads": 6, "n_kv_heads": 2,
        "max_sequence_length": 512, "vocab_size": 49152, "embedding_size": 49152, "mask_token_id": MASK,
        "block_type": "llama", "activation_type": "silu", "layer_norm_type": "rms", "rms_norm_eps": 1e-5,
        "rope": True, "rope_theta": 10000.0, "weight_tying": tied, "multi_query_attention": None,
    }  # fmt: skip
    (folder / "config.json").write_text(json.dumps(config))
    steps = [
        {"type": "Split", "pattern": {"Regex": LLADA_WORDS}, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False},
    ]
    words = {"type": "Sequence", "pretokenizers": steps}
    change(folder / "tokenizer.json", pre_tokenizer=words, normalizer={"type": "NFC"})
    return model, transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))


@pytest.mark.parametrize("make", [as_dream, as_llada, lambda folder: as_llada(folder, tied=True)])
def test_a_checkpoint_in_its_publishers_layout(make, tmp_path):
    model, tokenizer = make(tmp_path)
    convert_to(tmp_path, path := tmp_path / "diffusion.gguf", "f32")
    tokens, sees_all = torch.randint(49152, (1, LENGTH)), torch.zeros(1, 1, LENGTH, LENGTH)
    wanted = model(tokens, attention_mask=sees_all, cache=HalfCache(config=model.config)).logits[0].numpy()
    with puna.Model(path, vocab_only=True) as ours:
        assert ours.tokenize(TEXT) == tokenizer.encode(TEXT, add_special_tokens=False)
        assert (ours.special_tokens.mask, ours.metadata["diffusion.shift_logits"]) == (MASK, make is as_dream)
    assert errors(puna.Model(path), tokens[0].tolist(), wanted).max() < 5e-4
    assert np.median(errors(Llama(path, context=512), tokens[0].tolist(), wanted)) < 2e-3


@pytest.mark.parametrize(
    ("key", "value"),
    [("block_type", "sequential"), ("clip_qkv", 8.0), ("scale_logits", True), ("mask_token_id", -1)],
)
def test_a_config_that_gguf_cannot_state(key, value, tmp_path):
    as_llada(tmp_path)
    change(tmp_path / "config.json", **{key: value})
    with pytest.raises(puna.PunaError, match=key):
        convert_to(tmp_path, tmp_path / "diffusion.gguf", "f32")


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize(
    "present", [None, r"attn_qkv|ffn_gate\.weight"], ids=["as published", "fused and tied"]
)
def test_a_file_that_is_written_directly_and_then_quantized(name, present, tmp_path):
    design = replace(TINY[name], values={}, present=present or TINY[name].present)
    check_with_llama(design.write(tmp_path / "model.gguf"))
