"""Real models beside transformers and llama.cpp. PUNA_ALL_MODELS=1 adds the two large ones."""

import os
from functools import cache
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import puna
from benchmarks.files import REPOSITORIES, model_file
from benchmarks.llama import Llama
from tests.same_bits import check_same_bits

MODELS = list(REPOSITORIES) if os.environ.get("PUNA_ALL_MODELS") else ["SmolLM2-135M"]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
QUANTIZED = [("SmolLM2-135M", name) for name in ("Q8_0", "Q4_0", "Q5_0", "Q5_K_M", "Q6_K")]


@cache
def texts(model):
    """Prose that Python ships, in pieces of 256 tokens."""
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORIES[model])
    return [tokenizer.encode(topics[name])[:256] for name in ("naming", "objects", "exceptions", "execmodel")]


def logits_of(engine, model):
    with engine:
        return np.concatenate([engine.logits(tokens) for tokens in texts(model)])


@cache
def f16_logits(model):
    return logits_of(puna.Model(model_file(model, "F16"), context=512), model)


def divergence(truth, logits):
    wanted, got = (torch.from_numpy(each).double().log_softmax(-1) for each in (truth, logits))
    return (wanted.exp() * (wanted - got)).sum(-1).mean().item()


def compare_divergences(model, label, *engines):
    ours, theirs = (divergence(f16_logits(model), logits_of(engine, model)) for engine in engines)
    print(f"\n{model} {label}: divergence {ours:.5f}, llama.cpp {theirs:.5f}, ratio {ours / theirs:.3f}")
    assert ours <= 1.1 * theirs


@pytest.mark.parametrize("model", MODELS)
def test_f16_logits_agree_with_transformers(model):
    reference = AutoModelForCausalLM.from_pretrained(REPOSITORIES[model], dtype=torch.float32)
    with torch.no_grad():
        wanted = reference(torch.tensor(texts(model))).logits.flatten(0, 1).numpy()
    got = f16_logits(model)
    errors = np.abs(got - wanted).max(axis=1)
    print(f"\n{model} F16: divergence {divergence(wanted, got):.1e}, median error {np.median(errors):.4f}")
    assert divergence(wanted, got) < 1e-4
    assert (
        np.median(errors) < 0.02
    )  # Not the largest, since a near tie between two experts may fall either way.
    assert (got.argmax(1) == wanted.argmax(1)).mean() > 0.99


@pytest.mark.parametrize(("model", "file_type"), [*QUANTIZED, *((model, "Q4_K_M") for model in MODELS)])
def test_quantized_logits_are_as_close_to_f16_as_llama_cpp_gets(model, file_type):
    path = model_file(model, file_type)
    compare_divergences(model, file_type, puna.Model(path, context=512), Llama(path, context=512))


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_a_quantized_cache_is_as_close_to_f16_as_llama_cpp_gets(kind):
    model = "SmolLM2-135M"
    path = model_file(model, "Q8_0")
    ours = puna.Model(path, context=512, cache_type_k=kind, cache_type_v=kind)
    compare_divergences(model, f"Q8_0, {kind} cache", ours, Llama(path, context=512, cache_type=kind))


@pytest.mark.parametrize("model", MODELS)
def test_same_bits(model):
    check_same_bits(model_file(model, "Q4_K_M"), texts(model)[0] + texts(model)[1][:30])


@pytest.mark.parametrize("model", MODELS)
def test_the_capital_of_france(model):
    with puna.Model(model_file(model, "Q4_K_M"), context=512) as loaded:
        assert "Paris" in loaded.chat(QUESTION, temperature=0, max_tokens=24).text
