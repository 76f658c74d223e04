"""T5 beside transformers and llama.cpp. Logits are those of the decoder, along the reply that Puna draws."""

import subprocess
import sys

import llama_cpp as c
import numpy as np
import pytest
import torch
import transformers
from transformers.models.t5.modeling_t5 import T5Attention

import puna
from benchmarks.llama import Llama, quantize
from puna import llama_cpp as drop_in
from puna.errors import UnsupportedError
from puna.hub import convert_to
from puna.models.t5 import REACH, buckets
from tests.designs import TINY
from tests.server.running import serving

SHAPE = {"d_model": 96, "d_ff": 136, "d_kv": 20, "num_heads": 3, "num_layers": 3, "num_decoder_layers": 2}
PROMPT = [*np.random.default_rng(0).integers(5, 250, 200).tolist(), 1]
REPLY_LENGTH = 140  # Past the last bucket's start, and into a second span of attention.
TEXTS = [
    "translate English to German: The house is wonderful, and I like my old dog.",
    "Answer the question: what is the capital of France?",
    "summarize: " + "The river rose all night, and by morning the bridge to Zürich was closed. " * 12,
]


def random_checkpoint(folder, kind, maker, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=32128, decoder_start_token_id=0, **SHAPE | settings
    )
    model = maker.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or "relative" in name:
            parameter += 0.3 * torch.randn_like(parameter)
    if settings.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight), requires_grad=False)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("google/flan-t5-small").save_pretrained(folder)
    convert_to(folder, folder / "model.gguf", "f32")
    return model, folder / "model.gguf"


def puna_logits(path, forced):
    """After the start token, and after each of those `forced` but the last."""
    rows = []

    def force(_, logits):
        rows.append(logits.copy())
        return np.where(np.arange(len(logits)) == forced[len(rows) - 1], 0, -np.inf)

    with puna.Model(path) as model:
        assert model.generate(PROMPT, max_tokens=len(forced), logits_processors=[force]).tokens == forced
    return np.array(rows)


def llama_logits(path, forced):
    with Llama(path, context=512) as llama:
        llama.encode(PROMPT)
        return llama.logits([c.llama_model_decoder_start_token(llama.model), *forced[:-1]])


def llama_states(path, tokens):
    with Llama(path, context=512) as llama:
        c.llama_set_embeddings(llama.context, True)
        llama.encode(tokens)
        shape = len(tokens), c.llama_model_n_embd(llama.model)
        return np.ctypeslib.as_array(c.llama_get_embeddings(llama.context), shape).copy()


def puna_states(path, tokens):
    with puna.Model(path) as model:
        return model.embed([tokens], pooling="none", normalize=False)[0]


def error(given, wanted):
    return np.abs(given - wanted).max() / np.abs(wanted).max()


@pytest.mark.parametrize("count", [8, 16, 32, 64, 128])
@pytest.mark.parametrize("causal", [False, True])
def test_buckets(count, causal):
    wanted = T5Attention._relative_position_bucket(torch.arange(-REACH, REACH + 1), not causal, count)
    assert buckets(count, causal) == wanted.tolist()


@pytest.mark.parametrize(
    "kind, settings",
    [
        ("t5", {}),
        ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
        ("mt5", {"tie_word_embeddings": False}),
        ("umt5", {}),
        ("t5", {"num_decoder_layers": 4}),
    ],
)
def test_logits_and_states(kind, settings, tmp_path):
    model, path = random_checkpoint(tmp_path, kind, transformers.AutoModelForSeq2SeqLM, **settings)
    forced = PROMPT[:REPLY_LENGTH]
    wanted = model(torch.tensor([PROMPT]), decoder_input_ids=torch.tensor([[0, *forced[:-1]]]))
    assert error(puna_logits(path, forced), wanted.logits[0].numpy()) < 5e-4
    if "num_decoder_layers" not in settings:  # llama.cpp cannot run a decoder that is the deeper one.
        assert error(llama_logits(path, forced), wanted.logits[0].numpy()) < 2e-3
    assert error(puna_states(path, PROMPT), wanted.encoder_last_hidden_state[0].numpy()) < 5e-4


@pytest.mark.parametrize("kind", ["t5", "umt5"])
def test_an_encoder_alone(kind, tmp_path):
    model, path = random_checkpoint(tmp_path, kind, transformers.AutoModelForTextEncoding)
    wanted = model(torch.tensor([PROMPT])).last_hidden_state[0].numpy()
    assert error(puna_states(path, PROMPT), wanted) < 5e-4
    assert error(llama_states(path, PROMPT), wanted) < 2e-3


@pytest.mark.parametrize(
    "setting", [{"relative_attention_max_distance": 64}, {"feed_forward_proj": "gated-silu"}]
)
def test_what_gguf_cannot_say_is_refused(setting, tmp_path):
    with pytest.raises(UnsupportedError, match=next(iter(setting))):
        random_checkpoint(tmp_path, "t5", transformers.AutoModelForSeq2SeqLM, **setting)


@pytest.mark.parametrize(
    "name, ours, theirs", [("t5", puna_logits, llama_logits), ("t5encoder", puna_states, llama_states)]
)
def test_after_llama_has_quantized_it(name, ours, theirs, tmp_path):
    path, tokens = TINY[name].write(tmp_path / "model.gguf"), PROMPT[:REPLY_LENGTH]
    wanted = theirs(path, tokens)
    assert error(ours(path, tokens), wanted) < 2e-3
    quantize(path, quantized := tmp_path / "quantized.gguf", "Q8_0")
    own, other = (np.abs(each(quantized, tokens) - wanted).mean() for each in (ours, theirs))
    assert own < 1.3 * other


@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_real_weights_give_the_same_greedy_text(name, tmp_path):
    convert_to(name, path := tmp_path / "model.gguf", "f32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    prompts = [tokenizer(text).input_ids for text in TEXTS]
    replies = [theirs.generate(torch.tensor([each]), max_new_tokens=24)[0].tolist() for each in prompts]
    texts = tokenizer.batch_decode(replies, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    greedy = {"temperature": 0, "max_tokens": 24}
    with puna.Model(path) as model:
        results = model.generate_many(TEXTS, **greedy)
    assert [(each.tokens, each.text) for each in results] == [
        (reply[1:], text) for reply, text in zip(replies, texts, strict=True)
    ]
    with Llama(path, context=512) as llama:
        for prompt, reply in zip(prompts, replies, strict=True):
            llama.encode(prompt)
            assert llama.logits(reply[:-1]).argmax(1).tolist() == reply[1:]
    with serving(path) as server:
        choices = server.post("/v1/completions", prompt=TEXTS, **greedy).json()["choices"]
    assert [each["text"] for each in choices] == texts
    command = [sys.executable, "-m", "puna", "run", path, "-p", TEXTS[0], "--temp", "0", "-n", "24"]
    assert (
        subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
        == texts[0] + "\n"
    )
    assert drop_in.Llama(str(path), verbose=False)(TEXTS[0], **greedy)["choices"][0]["text"] == texts[0]
