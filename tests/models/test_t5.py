"""An encoder-decoder, through every way in."""

import re
from dataclasses import replace

import numpy as np
import pytest

import puna
from puna import llama_cpp
from puna.errors import InputError, ModelFileError, PromptTooLongError, UnsupportedError
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from tests.designs import TINY
from tests.server.running import serving
from tests.tiny_models import TOKENS

PROMPT = np.random.default_rng(0).integers(5, len(TOKENS), 300).tolist()
REPLY = {"max_tokens": 40, "seed": 1, "ignore_eos": True, "logprobs": 0}
START, CLOSED = 4, {"tokenizer.ggml.add_eos_token": True}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return TINY["t5"].write(tmp_path_factory.mktemp("t5") / "model.gguf")


@pytest.fixture(scope="module")
def model(path):
    with puna.Model(path, threads=2) as loaded:
        yield loaded


def interpreted(path, result, *chunks):
    interpreter = Interpreter(build_network(read_gguf(path)).results[result])
    return [interpreter.run([chunk]) for chunk in chunks][-1]


def encoder_chunk(tokens):
    return Chunk(tokens, range(len(tokens)), 0, range(4), 0, states=range(len(tokens)))


def test_the_plan_computes_the_graph_and_no_key_is_left_over(path, model, caplog):
    rows, prompt = [], PROMPT[:53]
    reply = model.generate(prompt, stopping_criteria=lambda _, logits: rows.append(logits), **REPLY)
    decoded = Chunk([START, *reply.tokens[:-1]], range(40), 53, range(4), 40, encoded=53)
    wanted = interpreted(path, "logits", encoder_chunk(prompt), decoded)
    assert np.abs(rows - wanted).max() < 2e-3 * np.abs(wanted).max()
    assert not caplog.text


@pytest.mark.parametrize("name", ["t5", "t5encoder"])
def test_embeddings_are_the_encoders_states(name, tmp_path):
    wanted = interpreted(
        path := TINY[name].write(tmp_path / "model.gguf"), "states", encoder_chunk(PROMPT[:53])
    )
    with puna.Model(path, threads=2) as model:
        states, _ = model.embed([PROMPT[:53], PROMPT[:200]], pooling="none", normalize=False)
        np.testing.assert_allclose(model.embed([PROMPT[:53]], normalize=False)[0], states.mean(0), atol=1e-6)
    assert np.abs(states - wanted).max() < 2e-3 * np.abs(wanted).max()


def test_the_same_bits_in_any_batch_and_after_evictions(path, model):
    prompts = [PROMPT[:240], PROMPT[:64], PROMPT[:1], PROMPT[:64], PROMPT[:65], PROMPT[:8] * 6]
    wanted = [model.generate(prompt, lookup=False, **REPLY) for prompt in prompts]
    assert model.generate(prompts[0], **REPLY).usage.cached_tokens == 0
    for options in [{}, {"batch_size": 7, "context": 288, "cache_size": 352}]:
        with puna.Model(path, threads=1, **options) as other:
            replies = other.generate_many(prompts, **REPLY)
            assert [each.logprobs for each in replies] == [each.logprobs for each in wanted]
            assert bool(other.stats.preemptions) == bool(options)


def test_guesses_change_nothing(model):
    plain, guessed = (model.generate(PROMPT[:9], temperature=0, lookup=on, **REPLY) for on in (False, True))
    assert guessed.usage.drafted_tokens and guessed.logprobs == plain.logprobs


def test_a_whole_text_does_not_wait_for_a_stream_to_end(model, monkeypatch):
    monkeypatch.setattr("puna.engine.sharing.LONGEST_PAUSE_SECONDS", 0)
    wanted = model.embed([PROMPT])
    with model.stream(PROMPT[:5], **REPLY | {"max_tokens": 400}) as stream:
        next(stream)
        before = model.stats.steps
        np.testing.assert_array_equal(model.embed([PROMPT]), wanted)
        assert len(model.generate((PROMPT * 2)[:510]).tokens) == 1
        assert model.stats.steps - before == 3


def test_what_other_sequences_left_in_a_page_does_not_matter(model):
    wanted, cache = model.generate(PROMPT[:45], **REPLY), model._running().plan.cache
    places = range(model._running().plan.page_count * 32)
    cache.write(places, np.full((len(places), cache.record_bytes), 255, np.uint8))  # Not numbers.
    assert model.generate(PROMPT[:45], **REPLY).logprobs == wanted.logprobs


def test_streams_constraints_and_penalties(model):
    assert "".join(model.stream("the thing", **REPLY)) == model.generate("the thing", **REPLY).text
    assert re.fullmatch("[a-c]{5}", model.generate("the thing", regex="[a-c]{5}").text)
    # This penalty makes any token that it counts certain.
    first, second = model.generate([7], max_tokens=2, temperature=0, presence_penalty=-100).tokens
    assert first == second and first not in (7, START)


def test_the_prompt_is_closed_once(path):
    with puna.Model(path, overrides=CLOSED) as model:
        prompts = ["the", model.tokenize("the"), model.tokenize("the", add_eos=True)]
        replies = model.generate_many(prompts, **REPLY)
    assert [each.usage.prompt_tokens for each in replies] == [len(prompts[2]) + 1] * 3
    assert replies[0].logprobs == replies[1].logprobs == replies[2].logprobs


def test_refusals(path, model):
    for refused in [
        model.sequence,
        lambda: model.score("the"),
        lambda: model.logits("the"),
        lambda: model.generate("the", prompt_logprobs=0),
        lambda: model.generate("the", context_shift=True),
        lambda: model.generate("the", grp_attn_n=2),
        lambda: puna.Model(path, draft_model=path),
    ]:
        with pytest.raises(InputError, match="an encoder-decoder"):
            refused()
    with pytest.raises(PromptTooLongError):
        model.generate((PROMPT * 2)[:511])
    for chunk in [Chunk([5], [0], 0, [0], 1), Chunk([5], [0], 3, [0], 1, encoded=4)]:
        with pytest.raises(InputError, match="decoder"):
            model._running().plan.run([chunk])


@pytest.mark.parametrize(
    "key, value",
    [
        ("decoder_start_token_id", len(TOKENS)),
        ("attention.relative_buckets_count", 1),
        ("decoder_block_count", 4),
    ],
)
def test_bad_files(path, key, value):
    with pytest.raises(ModelFileError):
        puna.Model(path, overrides={f"t5.{key}": value})


def test_the_server_and_the_drop_in(path, model):
    options = {"max_tokens": 12, "temperature": 0, "logit_bias": dict.fromkeys(range(133, 261), -100)}
    wanted = model.generate("the thing", **options).text
    with serving(path) as server:
        assert (
            server.post("/v1/completions", prompt="the thing", **options).json()["choices"][0]["text"]
            == wanted
        )
        assert server.post("/v1/completions", prompt="the", echo=True, logprobs=1).status_code == 400
    llama = llama_cpp.Llama(str(path), verbose=False)
    next(unread := llama("other", stream=True, **options))
    assert llama("the thing", **options)["choices"][0]["text"] == wanted != ""
    assert list(unread)[-1]["choices"][0]["finish_reason"]
    with pytest.raises(ValueError, match="an encoder-decoder"):
        llama.eval([5])
    with pytest.raises(UnsupportedError, match="an encoder-decoder"):
        llama_cpp.llama_decode(llama.ctx, llama_cpp.llama_batch_init(1, 0, 1))


def test_a_tied_output_is_scaled_unless_the_file_says_otherwise(tmp_path):
    path, rows = replace(TINY["t5"], present="ffn_gate.weight").write(tmp_path / "model.gguf"), []
    for overrides in [{}, {"t5.logit_scale": 1.0}]:
        with puna.Model(path, threads=1, overrides=overrides) as model:
            model.generate("the", max_tokens=1, stopping_criteria=lambda _, logits: rows.append(logits))
    np.testing.assert_allclose(rows[0] * 96**0.5, rows[1], rtol=1e-6)
