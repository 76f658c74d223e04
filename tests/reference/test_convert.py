"""What transformers computes from a checkpoint, llama.cpp must compute from its conversion."""

import io
import json
import random
from pathlib import Path

import llama_cpp
import numpy as np
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from transformers.convert_slow_tokenizer import generate_merges

import puna
from puna.convert import convert
from puna.hub import convert_to
from tests.convert.checkpoints import WIDTH, byte_level_tokenizer, dense_tensors, write_checkpoint

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "The capital of France is Paris.",
    "  two  spaces\n\nand 12345 digits",
    "naïve 中文 🦙 I'LL\tgo ",
    "x = f(y);\r\n",
]
SHAPE = {
    "vocab_size": 264, "hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256,
}  # fmt: skip
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
SCALES = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.0,
}


def rope(kind, **settings):
    trained = {} if kind == "linear" else {"original_max_position_embeddings": 64}
    return "Llama", {
        "rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **trained, **settings}
    }


CASES = {
    "llama": ("Llama", {}),
    "tied, with biases": ("Llama", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "linear": rope("linear"),
    "llama3": rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0),
    "yarn": rope("yarn"),
    "yarn with its own magnitude": rope("yarn", attention_factor=0.9),
    "yarn with its own ramp": rope(
        "yarn", beta_fast=4.0, beta_slow=0.5, truncate=False, mscale=1.0, mscale_all_dim=0.5
    ),
    "mistral with wide heads": ("Mistral", {"head_dim": 64, "sliding_window": 128}),
    "mixtral": ("Mixtral", EXPERTS),
    "mixtral, fused": ("Mixtral", EXPERTS),
    "granite": ("Granite", SCALES),
    "granitemoe": ("GraniteMoe", SCALES | EXPERTS),
    "granitemoe shared, fused": ("GraniteMoeShared", SCALES | EXPERTS | {"shared_intermediate_size": 64}),
}


def llama_cpp_logits(path, tokens):
    f32 = llama_cpp.GGML_TYPE_F32
    model = llama_cpp.Llama(str(path), n_ctx=128, logits_all=True, type_k=f32, type_v=f32, verbose=False)
    model.eval(tokens)
    return model.scores[: len(tokens)].copy()


def transformers_logits(model, tokens):
    with torch.no_grad():
        return model.eval()(torch.tensor([tokens])).logits[0].numpy()


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("case", CASES)
def test_random_models(case, tmp_path):
    family, settings = CASES[case]
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}ForCausalLM")(
        getattr(transformers, f"{family}Config")(**SHAPE, **settings)
    )
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("norm" in name), std=0.1)
    model.save_pretrained(tmp_path, max_shard_size="300KB", save_original_format="fused" not in case)
    (tmp_path / "tokenizer.json").write_text(json.dumps(byte_level_tokenizer()))
    convert(tmp_path, tmp_path / "model.gguf", "f32")
    tokens = random.Random(0).choices(range(256), k=100)
    expected = transformers_logits(model, tokens)
    assert error(llama_cpp_logits(tmp_path / "model.gguf", tokens), expected) < 1e-4
    # Puna's KV cache is F16, whose rounding may now and then tip a router. So go by the typical token.
    with puna.Model(tmp_path / "model.gguf") as ours:
        assert np.median(list(map(error, ours.logits(tokens), expected))) < 3e-3


@pytest.mark.parametrize(("file_type", "tolerance"), [("f16", 0.005), ("bf16", 0.03), ("q8_0", 0.08)])
def test_a_real_model(file_type, tolerance, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(SMOL, "tokenizer.json"))
    convert_to(SMOL, path := tmp_path / "model.gguf", file_type)
    theirs = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    for text in [*TEXTS, "<|im_start|>user\nHi<|im_end|>"]:
        assert theirs.tokenize(text.encode(), special=True) == tokenizer.encode(text).ids
    tokens = tokenizer.encode(" ".join(TEXTS)).ids
    assert error(llama_cpp_logits(path, tokens), transformers_logits(model, tokens)) < tolerance


@pytest.mark.parametrize("stored_as", ["tokenizer.model", "tokenizer.json"])
def test_sentencepiece_vocabularies(stored_as, tmp_path):
    lines, proto = Path(random.__file__).read_text().splitlines(), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=proto, model_type="bpe", vocab_size=800,
        byte_fallback=True, normalization_rule_name="identity", remove_extra_whitespaces=False,
        minloglevel=2,
    )  # fmt: skip
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    ids = {reference.id_to_piece(id): id for id in range(800)}
    merges = generate_merges(ids, [(text, reference.get_score(id)) for text, id in ids.items()])
    restated = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    restated.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    restated.add_special_tokens(["<unk>", "<s>", "</s>"])
    content = proto.getvalue() if stored_as == "tokenizer.model" else restated.to_str()
    tensors = dense_tensors() | dict.fromkeys(
        ["model.embed_tokens.weight", "lm_head.weight"], np.zeros((800, WIDTH))
    )
    folder = write_checkpoint(
        tmp_path / "tiny", tensors, {"vocab_size": 800}, {"tokenizer.json": None, stored_as: content}
    )
    convert(folder, tmp_path / "m.gguf", "f16")
    theirs = llama_cpp.Llama(str(tmp_path / "m.gguf"), vocab_only=True, verbose=False)
    for text in TEXTS + lines:
        assert theirs.tokenize(text.encode(), add_bos=False) == reference.encode(text)
