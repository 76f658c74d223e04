import random

import numpy as np
import pytest

import puna
from puna.engine.drafting import Lookup
from tests.tensors import stored
from tests.tiny_models import tiny_model, write_gguf, write_tiny_model

CASES = [
    {"temperature": 0},
    {"temperature": 0.3, "top_k": 3, "repeat_penalty": 1.02},
    {"mirostat": 2, "mirostat_tau": 0.5},
    {"regex": "(ab|cd){40}"},
    {"temperature": 0, "context_shift": True, "max_tokens": 400},
    {"temperature": 0, "grp_attn_n": 2, "grp_attn_w": 16},
]


@pytest.fixture(scope="module", params=["lookup", "draft"])
def guessing(request, path):
    with puna.Model(path, context=200, draft_model=path if request.param == "draft" else None) as model:
        yield model, {"lookup": request.param == "lookup", "draft_p_min": 0}


@pytest.mark.parametrize("case", CASES)
def test_guesses_change_nothing_but_the_count_of_steps(guessing, case):
    (model, guesses), options = guessing, {"seed": 5, "max_tokens": 150, "logprobs": 1, **case}
    plain, before = model.generate("the", draft_max=0, **options), model.stats.steps
    fast = model.generate("the", **guesses, **options)
    assert (fast.text, fast.logprobs, fast.finish_reason) == (plain.text, plain.logprobs, plain.finish_reason)
    assert fast.usage.drafted_tokens > plain.usage.drafted_tokens == 0
    assert model.stats.steps - before <= len(fast.tokens) - fast.usage.accepted_tokens + 1


def test_a_useless_draft_model_is_seldom_asked(path, tmp_path):
    with puna.Model(path, draft_model=write_tiny_model(tmp_path / "other.gguf", seed=9)) as model:
        usage = model.generate("the", seed=0, max_tokens=300, lookup=False, draft_p_min=0, draft_max=1).usage
    assert 0 < usage.drafted_tokens < 30


def test_a_draft_model_that_is_never_sure_is_seldom_run(path):
    with puna.Model(path, draft_model=path) as model:
        model.generate("the", seed=0, max_tokens=300, lookup=False, draft_p_min=1)
        assert 0 < model._draft.engine._stats.steps < 60


@pytest.mark.parametrize("padding", [-2, 2])
def test_a_draft_model_may_have_a_shorter_context_and_other_padding(path, tmp_path, padding):
    metadata, tensors = tiny_model(context=40)
    size = len(metadata["tokenizer.ggml.tokens"]) + padding
    metadata["tokenizer.ggml.tokens"] = [*metadata["tokenizer.ggml.tokens"], "pad0", "pad1"][:size]
    for name in ("token_embd.weight", "output.weight"):
        rows = tensors[name].to_floats()
        tensors[name] = stored(np.concatenate([rows, 3 * rows[-2:]])[:size])
    draft = write_gguf(tmp_path / "draft.gguf", metadata, tensors)
    with puna.Model(path, context=90, draft_model=draft) as model:
        for prompt in ([9] * 5, [9] * 39, [9] * 89, [size - padding - 1]):
            plain = model.generate(prompt, temperature=0, draft_max=0)
            assert model.generate(prompt, temperature=0, draft_p_min=0).tokens == plain.tokens
        assert model.stats.accepted_tokens > 0


def test_a_stop_string_among_right_guesses_ends_the_reply_there(path):
    with puna.Model(path, draft_model=path) as model:
        options, sequence = {"temperature": 0, "max_tokens": 60}, model.sequence()
        options["stop"] = model.generate("the", **options).text[5:9]
        plain = model.generate("the", draft_max=0, **options)
        fast = model.generate("the", draft_p_min=0, sequence=sequence, **options)
        assert (fast.text, fast.tokens, fast.finish_reason) == (plain.text, plain.tokens, "stop")
        assert sequence.tokens == model.tokenize("the") + plain.tokens
        assert fast.usage.drafted_tokens > fast.usage.accepted_tokens > 0


def test_a_draft_model_needs_the_same_vocabulary(path, tmp_path):
    metadata, tensors = tiny_model()
    metadata["tokenizer.ggml.tokens"] = metadata["tokenizer.ggml.tokens"][::-1]
    with pytest.raises(puna.InputError, match="another vocabulary"):
        puna.Model(path, draft_model=write_gguf(tmp_path / "other.gguf", metadata, tensors))


def steps_and_guesses(prompt, reply):
    lookup, tokens, wanted, steps, guessed = Lookup(), prompt.copy(), prompt + reply, 0, 0
    while len(tokens) < len(wanted):
        guesses = lookup.guess(tokens, 16)
        steps, guessed = steps + 1, guessed + len(guesses)
        for guess in [*guesses, None]:
            tokens = wanted[: len(tokens) + 1]
            if guess != tokens[-1]:
                break
    return steps, guessed


def test_lookup_races_through_a_copy_and_gives_up_on_noise():
    rng = random.Random(0)
    text = rng.choices(range(1000), k=500)
    assert steps_and_guesses(text, text)[0] < 50
    assert steps_and_guesses([0], rng.choices(range(4), k=1000))[1] < 100
