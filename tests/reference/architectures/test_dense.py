"""The dense decoders, against transformers and llama.cpp."""

from dataclasses import replace

import llama_cpp
import numpy as np
import pytest
import torch
import transformers

import puna
import puna.llama_cpp
from benchmarks.llama import Llama
from puna.hub import convert_to
from tests.designs import TINY
from tests.reference.witnesses import SHAPE, check_with_both, check_with_llama, errors, random_checkpoint

NO_IDS = {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 128}
MINISTRAL = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.4}
LONG_ROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.4, 1.7, 2.0],
    "long_factor": [1.1, 1.5, 2.0, 3.0, 5.0, 9.0],
}
PHI_LONG = {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 256}
CASES = {
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 40, "tie_word_embeddings": True}),
    # llama.cpp expects Phi-3's tokens of a model named after it, as this one would be by its folder.
    "partial rotary": ("phi3", {"partial_rotary_factor": 0.75}),
    "smollm3": ("smollm3", {"num_hidden_layers": 5}),
    "ministral3": ("ministral3", {"head_dim": 40, "rope_parameters": MINISTRAL}),
    "nemotron": ("nemotron", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "chatglm": ("glm", {"head_dim": 16}),
    "glm4": ("glm4", {"head_dim": 40}),
}


def checkpoint(folder, kind, settings):
    return random_checkpoint(folder, kind, SHAPE | NO_IDS | settings)


def converted_again(folder):
    convert_to(folder, folder / "changed.gguf", "f32")
    return folder / "changed.gguf"


@pytest.mark.parametrize("case", CASES)
def test_logits(case, tmp_path):
    check_with_both(*checkpoint(tmp_path, *CASES[case]))


def test_gpt2(tmp_path):
    shape = {"n_embd": 96, "n_inner": 136, "n_layer": 2, "n_head": 6, "n_positions": 512}
    check_with_both(*random_checkpoint(tmp_path, "gpt2", shape | {"initializer_range": 0.1}))


def test_exaone(tmp_path):
    llama3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    check_with_both(
        *random_checkpoint(tmp_path, "exaone", SHAPE | {"rope_parameters": llama3}, "ExaoneForCausalLM")
    )


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("phi3", {"sliding_window": 40}), ("smollm3", {"no_rope_layer_interval": 2})],
)
def test_settings_that_llama_ignores(kind, settings, tmp_path):
    check_with_both(*checkpoint(tmp_path, kind, settings), llama_agrees=False)


def test_long_rope_is_chosen_by_the_context_that_is_asked_for(tmp_path):
    model, path = checkpoint(tmp_path, "phi3", PHI_LONG)
    tokens = torch.randint(1000, (1, 300))
    for context, length in [(None, 256), (256, 256), (512, 300)]:
        wanted, own = model(tokens[:, :length]).logits[0].numpy(), tokens[0, :length].tolist()
        assert errors(puna.Model(path, context=context), own, wanted).max() < 2e-3
        assert np.median(errors(Llama(path, context=context or 256), own, wanted)) < 2e-3


def test_the_text_model_within_one_that_sees(tmp_path):
    model, _ = checkpoint(tmp_path, *CASES["ministral3"])
    vision = {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.Mistral3Config(
        text_config=model.config, vision_config=vision | {"num_attention_heads": 2}
    )
    whole = transformers.Mistral3ForConditionalGeneration(config).eval().requires_grad_(False)
    whole.save_pretrained(tmp_path)
    check_with_both(whole, converted_again(tmp_path))


def variant(name, settings, **changes):
    return replace(TINY[name], settings=TINY[name].settings | settings, **changes)


EXPERTS = {"expert_count": 4, "expert_used_count": 2}
VARIANTS = {
    "glm4 that sees": variant("glm4", {"rope.dimension_sections": [2, 2, 2, 0]}),
    "phi3 with split qkv": variant("phi3", {}, present=r"^output\.weight"),
    "minicpm with experts": variant("minicpm", EXPERTS, present=r"ffn_gate_(inp|exps)\.weight"),
    "minicpm with long rope": variant(
        "minicpm",
        {"rope.scaling.type": "longrope", "rope.scaling.original_context_length": 2048},
        present=r"rope_factors|ffn_gate\.weight",
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_of_published_files(name, tmp_path):
    check_with_llama(VARIANTS[name].write(tmp_path / "model.gguf"))


def test_an_old_minicpm_file_differs_from_llama_only_in_its_logits_scale(tmp_path):
    path, tokens = (
        replace(TINY["qwen2"], architecture="minicpm", present=r"ffn_gate\.weight").write(
            tmp_path / "model.gguf"
        ),
        list(range(99)),
    )
    with Llama(path, context=256) as llama:
        wanted = llama.logits(tokens) * (256 / 96) ** 2
    assert np.median(errors(puna.Model(path), tokens, wanted)) < 2e-3


def test_the_real_gpt2(tmp_path):
    name, prompt = "openai-community/gpt2", "The history of the city begins with"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    start = tokenizer(prompt, return_tensors="pt")
    tokens = model.generate(**start, max_new_tokens=40, do_sample=False)
    wanted, own = model(tokens).logits[0].numpy(), tokens[0].tolist()
    convert_to(name, path := tmp_path / "model.gguf", "f32")
    with puna.Model(path) as ours:
        assert prompt + ours.generate(prompt, max_tokens=40, temperature=0).text == tokenizer.decode(own)
    assert errors(puna.Model(path), own, wanted).max() < 5e-4
    assert np.median(errors(Llama(path, context=256), own, wanted)) < 2e-3


@pytest.mark.parametrize("pooling", ["last", "rank"])
def test_qwen3_embeds_and_ranks_as_llama_does(pooling, tmp_path):
    settings = (
        {"pooling_type": 3}
        if pooling == "last"
        else {"pooling_type": 4, "classifier.output_labels": ["yes", "no"]}
    )
    design = variant(
        "qwen3", settings, present=r"ffn_gate\.weight" + r"|cls\.output\.weight" * (pooling == "rank")
    )
    path, text = design.write(tmp_path / "model.gguf"), "Is this about cats?"
    wanted, got = (
        each.Llama(str(path), embedding=True, verbose=False) for each in (llama_cpp, puna.llama_cpp)
    )
    size = 96 if pooling == "last" else 2
    theirs = wanted.embed(text)[:size]
    assert got.embed(text)[:size] == pytest.approx(theirs, abs=5e-3)
    with puna.Model(path) as model:
        assert model.embed([wanted.tokenize(text.encode())], normalize=False)[0] == pytest.approx(
            theirs, abs=5e-3
        )


def test_a_bare_qwen3_converts(tmp_path):
    model, _ = checkpoint(tmp_path, *CASES["qwen3"])
    model.model.save_pretrained(tmp_path)
    check_with_both(model, converted_again(tmp_path))
