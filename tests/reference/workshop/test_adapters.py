"""Adapters and control vectors beside PEFT and llama.cpp."""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import llama_cpp
import numpy as np
import peft
import pytest
import torch
import transformers

import puna
import puna.llama_cpp
from puna import workshop
from puna.formats.control_vectors import read_control_vector
from puna.formats.reader import read_gguf
from tests.reference.witnesses import SHAPE, HalfCache, random_checkpoint
from tests.tiny_adapters import write_random_adapter
from tests.tiny_models import write_tiny_model

TOKENS = list(range(5, 65))


def program(name):
    folder = Path(os.environ["LLAMA_SERVER"]).parent if "LLAMA_SERVER" in os.environ else None
    return shutil.which(name, path=folder) or pytest.skip(f"{name} is not beside LLAMA_SERVER or on PATH")


def error(found, wanted):
    return np.abs(found - wanted).max() / np.abs(wanted).max()


def typical_error(found, wanted):
    return np.median(np.abs(found - wanted).max(axis=1)) / np.abs(wanted).max()


def own_logits(path, **options):
    with puna.Model(path, threads=1, **options) as model:
        return model.logits(TOKENS)


def llama_logits(path, module=llama_cpp, prepare=None, **options):
    llama = module.Llama(str(path), n_threads=1, n_threads_batch=1, logits_all=True, verbose=False, **options)
    assert prepare is None or prepare(llama.ctx) == 0
    llama.eval(TOKENS)
    return np.array(llama.scores[: len(TOKENS)])


ENDS = {"target_modules": ["q_proj", "k_proj", "down_proj", "embed_tokens", "lm_head"]}
TIED = {"tie_word_embeddings": True}
ROUTED = {"num_experts_per_tok": 2, "num_local_experts": 4}
QWEN = {"num_experts_per_tok": 2, "num_experts": 4, "moe_intermediate_size": 48}
EXPERTS = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
GEMMA = {"query_pre_attn_scalar": 16}
# The kind of model, its settings and the adapter's.
CASES = {
    "both ends": ("llama", {}, ENDS),
    "both ends, tied": ("llama", TIED, ENDS),
    "both ends, kept tied": ("llama", TIED, ENDS | {"ensure_weight_tying": True}),
    "mistral": ("mistral", {}, {"alpha_pattern": {"v_proj": 9, r"layers\.0\..*up_proj": 1}}),
    "ministral3": ("ministral3", {}, {}),
    "smollm3": ("smollm3", {}, {}),
    "granite": ("granite", {}, {"use_rslora": True, "rank_pattern": {"q_proj": 7}}),
    "qwen2": ("qwen2", {}, {}),
    "qwen3": ("qwen3", {}, {}),
    "gemma": ("gemma", {}, {}),
    "gemma2": ("gemma2", GEMMA, {}),
    "gemma3": ("gemma3_text", GEMMA, {}),
    "scaled embedding, tied": ("gemma3_text", GEMMA, {"target_modules": ["embed_tokens"]}),
    "fused": ("phi3", {}, {}),
    "mixtral": ("mixtral", ROUTED, {}),
    "granitemoe": ("granitemoe", ROUTED, {}),
    "granitemoeshared": ("granitemoeshared", ROUTED | {"shared_intermediate_size": 40}, EXPERTS),
    "qwen2moe": ("qwen2_moe", QWEN | {"shared_expert_intermediate_size": 40}, EXPERTS),
    "qwen3moe": ("qwen3_moe", QWEN | {"norm_topk_prob": True}, {"use_rslora": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_peft_adapter_gives_pefts_logits(tmp_path, case, caplog):
    kind, settings, options = CASES[case]
    settings = SHAPE | {"pad_token_id": 0, "head_dim": 16} | settings
    model, base = random_checkpoint(tmp_path / "base", kind, settings)
    config = peft.LoraConfig(
        r=4, lora_alpha=3, init_lora_weights=False, **{"target_modules": "all-linear"} | options
    )
    (model := peft.get_peft_model(model, config).eval()).save_pretrained(tmp_path / "peft")
    with torch.no_grad():
        wanted = model(torch.tensor([TOKENS]), cache=HalfCache(config=model.config)).logits[0].numpy()
    workshop.convert_lora(tmp_path / "peft", adapter := tmp_path / "lora.gguf", base=base)
    workshop.merge_lora(base, adapter, merged := tmp_path / "merged.gguf", threads=1)
    assert error(own_logits(base), wanted) > 0.1
    assert error(own_logits(base, lora=adapter), wanted) < 2e-3
    # llama.cpp rounds more, which now and then tips a tie between two experts.
    theirs = typical_error if "num_experts_per_tok" in settings else error
    assert theirs(llama_logits(merged), wanted) < 5e-3
    assert ("llama.cpp cannot apply" in caplog.text) == case.endswith("tied")
    if not case.endswith("tied"):
        assert theirs(llama_logits(base, lora_path=str(adapter)), wanted) < 5e-3


@pytest.mark.parametrize(
    ("kind", "text_kind", "settings"), [("gemma3", "gemma3_text", GEMMA), ("mistral3", "ministral3", {})]
)
def test_an_adapter_of_a_model_that_also_sees(tmp_path, kind, text_kind, settings):
    text, base = random_checkpoint(tmp_path / "base", text_kind, SHAPE | {"head_dim": 16} | settings)
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, text_config=text.config, vision_config=vision)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.model.language_model, model.lm_head = text.model, text.lm_head
    adapting = peft.LoraConfig(r=4, lora_alpha=3, init_lora_weights=False, target_modules="all-linear")
    (model := peft.get_peft_model(model, adapting).eval()).save_pretrained(tmp_path / "peft")
    with torch.no_grad():
        wanted = model(input_ids=torch.tensor([TOKENS])).logits[0].numpy()
    adapter = workshop.convert_lora(tmp_path / "peft", tmp_path / "lora.gguf", base=base)
    assert error(own_logits(base), wanted) > 0.1
    assert error(own_logits(base, lora=adapter), wanted) < 2e-3


def test_an_adapter_over_a_quantized_base_and_its_merge(tmp_path):
    base = write_tiny_model(tmp_path / "base.gguf", format="Q8_0")
    adapter = write_random_adapter(tmp_path / "lora.gguf", base)
    found = own_logits(base, lora={adapter: 0.5})
    assert error(own_logits(base), found) > 0.2
    assert error(llama_logits(base, lora_path=str(adapter), lora_scale=0.5), found) < 0.03
    workshop.merge_lora(base, adapter, tmp_path / "own.gguf")
    subprocess.run(
        [
            program("llama-export-lora"),
            "-m",
            base,
            "--lora",
            adapter,
            "-o",
            tmp_path / "theirs.gguf",
            "-t",
            "1",
        ],
        check=True,
    )
    own, theirs = (read_gguf(tmp_path / name).tensors for name in ("own.gguf", "theirs.gguf"))
    for name, tensor in theirs.items():
        assert error(own[name].to_floats(), tensor.to_floats()) < 1e-3


def test_control_vectors_pass_between_the_two(tmp_path):
    base, positive, negative = (
        write_tiny_model(tmp_path / "base.gguf", layers=4),
        tmp_path / "p",
        tmp_path / "n",
    )
    positive.write_text("the good one\na fine thing\n")
    negative.write_text("the bad one\na poor thing\n")
    own, theirs = tmp_path / "own.gguf", tmp_path / "theirs.gguf"
    workshop.control_vector(base, positive, negative, own)
    lists = "--positive-file", positive, "--negative-file", negative, "--method", "mean"
    subprocess.run(
        [program("llama-cvector-generator"), "-m", base, *lists, "-o", theirs, "-t", "1"], check=True
    )
    for path in (own, theirs):
        found = own_logits(base, control_vectors={path: 8}, control_vector_layers=(2, 3))
        assert error(own_logits(base), found) > 0.2
        rows = 8 * np.stack(list(read_control_vector(path, read_gguf(base)).values()))
        vector = rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), rows.size, 64, 2, 3
        for module in (llama_cpp, puna.llama_cpp):
            steered = llama_logits(base, module, lambda ctx: module.llama_set_adapter_cvec(ctx, *vector))  # noqa: B023
            assert error(steered, found) < 5e-3

    (text := tmp_path / "text").write_text(words := "the thing in a box " * 100)
    flags = (
        "-f",
        text,
        "-c",
        "256",
        "-b",
        "256",
        "--chunks",
        "1",
        "-t",
        "1",
        "--control-vector-scaled",
        f"{own}:8",
    )
    said = subprocess.check_output(
        [program("llama-perplexity"), "-m", base, *flags], stderr=subprocess.STDOUT
    )
    with puna.Model(base, control_vectors={own: 8}) as steered, puna.Model(base) as plain:
        with_it, without = (
            np.exp(-np.mean(m.score(m.tokenize(words)[:256]).logprobs[129:])) for m in (steered, plain)
        )
    assert float(re.search(rb"PPL = ([\d.]+)", said)[1]) == pytest.approx(with_it, rel=2e-3)
    assert without != pytest.approx(with_it, rel=0.05)
