"""Layers with a sliding window hold only that, and no result shows it."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import puna
from puna import llama_cpp
from puna.errors import StateError
from tests.designs import TINY
from tests.random_models import Design
from tests.tiny_models import TOKENS

WINDOW = 40
TEXT = np.random.default_rng(0).integers(5, len(TOKENS), 4700).tolist()
PROMPT = TEXT[:200]
REPLY = {"max_tokens": 50, "seed": 1, "ignore_eos": True, "logprobs": 0, "lookup": False}
# The bytes of a token's keys and values, in the layers that see everything and in those with a window.
RECORDS = {"gemma3": (256, 512), "gemma4": (256, 256)}


@pytest.fixture(scope="module", params=RECORDS)
def path(request, tmp_path_factory):
    return TINY[request.param].write(tmp_path_factory.mktemp("windows") / f"{request.param}.gguf")


@pytest.fixture(scope="module")
def full(path):
    with puna.Model(path, swa_full=True, context=4800) as model:
        yield model


@pytest.fixture
def model(path):
    with puna.Model(path, batch_size=50, context=4800) as model:
        yield model


def holding(model, tokens):
    (sequence := model.sequence()).extend(tokens)
    return sequence


def agrees(model, full, prompt, sequence=None, **options):
    """The count of cached tokens, if the reply has the same bits."""
    reply = model.generate(prompt, sequence=sequence, **REPLY | options)
    assert reply.logprobs == full.generate(prompt, **REPLY | options).logprobs
    return reply.usage.cached_tokens


def test_the_same_logits_past_the_window(model, full):
    assert np.array_equal(model.logits(TEXT[:600]), full.logits(TEXT[:600]))


def test_any_prefix_is_found_again(model, full):
    prompts = [PROMPT, PROMPT, [*PROMPT[:130], 7], PROMPT[:33], [7, *PROMPT]]
    assert [agrees(model, full, prompt) for prompt in prompts] == [0, 192, 128, 32, 0]


def test_a_long_text_uses_the_pages_behind_its_window_again(model, full):
    assert agrees(model, full, TEXT) == 0
    assert agrees(model, full, TEXT[:4600]) == 4576
    # The other layers still hold its start, but the windows there are gone.
    assert agrees(model, full, PROMPT) == 0
    assert full.generate(PROMPT, max_tokens=1).usage.cached_tokens == 192


def test_guesses_that_are_right_and_wrong(path, full):
    with puna.Model(path, draft_model=path) as model:
        for temperature in (0, 1):
            agrees(model, full, PROMPT, draft_p_min=0, temperature=temperature)
        assert 0 < model.stats.accepted_tokens < model.stats.drafted_tokens


def test_a_copy_goes_its_own_way(model, full):
    twin = (sequence := holding(model, PROMPT)).copy()
    assert agrees(model, full, [*PROMPT, 7], sequence=sequence) == 200
    assert agrees(model, full, [*PROMPT, 8], sequence=twin) == 200


def test_a_sequence_is_cut_back_to_before_its_window(model, full):
    (sequence := holding(model, PROMPT)).remove(100)
    assert agrees(model, full, [*PROMPT[:100], 7], sequence=sequence) == 96


@pytest.mark.parametrize("length", [10, WINDOW - 1, WINDOW, 200])
def test_a_saved_sequence_holds_only_its_window(path, model, full, length):
    data, (record, window_record) = holding(model, TEXT[:length]).to_bytes(), RECORDS[path.stem]
    assert len(data) == 104 + length * (8 + record) + min(length, WINDOW - 1) * window_record
    assert len(holding(full, TEXT[:length]).to_bytes()) == 104 + length * (8 + record + window_record)
    (loaded := model.sequence()).load(data)
    assert loaded.to_bytes() == data
    assert agrees(model, full, [*TEXT[:length], 7], sequence=loaded) == length


def test_a_state_loads_only_with_the_setting_that_saved_it(model, full):
    for saver, loader in [(model, full), (full, model)]:
        with pytest.raises(StateError, match="swa_full"):
            loader.sequence().load(holding(saver, PROMPT).to_bytes())


def test_a_context_shift_reads_again_what_it_keeps(path, full):
    """With `swa_full` the keys are moved instead, so from there on the two differ."""
    options = REPLY | {"temperature": 0, "max_tokens": 40}
    with puna.Model(path, context=128) as model:
        shifted = model.generate(PROMPT[:110], context_shift=True, n_keep=3, **options)
    before = full.generate(PROMPT[:110], **options | {"max_tokens": 18})
    tokens = PROMPT[:110] + before.tokens
    after = full.generate(tokens[:3] + tokens[65:], **options | {"max_tokens": 22})
    assert shifted.logprobs == before.logprobs + after.logprobs


def test_the_drop_in_keeps_every_token_unless_told(path, caplog):
    assert llama_cpp.llama_context_default_params().swa_full is True
    sizes, texts = [], set()
    for swa_full in (None, True, False):
        llama = llama_cpp.Llama(str(path), swa_full=swa_full, n_threads=1, verbose=False)
        replies = [llama(prompt, max_tokens=9, seed=1) for prompt in (PROMPT, PROMPT[:100])]
        texts.add(tuple(each["choices"][0]["text"] for each in replies))
        sizes.append(llama.save_state().llama_state_size)
        llama.close()
    assert sizes[0] == sizes[1] > sizes[2]
    assert len(texts) == 1
    assert not caplog.text


def fixed_numbers(rng, shape):
    return ((np.arange(math.prod(shape)) ** 2 + shape[0]) % 61 - 30).reshape(shape) / 64


SAVED_WITH = Design(
    "gemma3",
    {
        "block_count": 2, "context_length": 64, "embedding_length": 32, "feed_forward_length": 48,
        "attention.head_count": 2, "attention.head_count_kv": 1, "attention.layer_norm_rms_epsilon": 2.0**-16,
        "attention.sliding_window": 4, "attention.sliding_window_pattern": 2,
    },
    values={"": fixed_numbers},
)  # fmt: skip


def test_a_state_of_version_2_loads(tmp_path):
    tokens, state = [1, 20, 30, 40, 50, 60], Path(__file__).with_name("version-2-window.state")
    with puna.Model(SAVED_WITH.write(tmp_path / "m.gguf")) as model:
        (sequence := model.sequence()).load(state)
        assert (sequence.tokens, sequence.positions) == (tokens, [5, 6, 7, 8, 9, 10])
        assert sequence.to_bytes() == state.read_bytes()
        loaded = model.generate([*tokens, 70], sequence=sequence, max_tokens=1, logprobs=3)
        fresh = model.generate([*tokens, 70], max_tokens=1, logprobs=3)
    assert loaded.usage.cached_tokens == 6
    for ours, wanted in zip(loaded.logprobs[0].alternatives, fresh.logprobs[0].alternatives, strict=True):
        assert ours.logprob == pytest.approx(wanted.logprob, abs=0.005)


def test_each_context_that_the_cache_holds_has_room_for_its_window(tmp_path):
    design = TINY["gemma3"]
    path = replace(design, settings=design.settings | {"attention.sliding_window": 128}).write(
        tmp_path / "m.gguf"
    )
    with puna.Model(path, context=160, cache_size=40 * 160, batch_size=50) as model:
        sequences = [holding(model, TEXT[start : start + 150]) for start in range(40)]
        assert model.cache.used == len(sequences) * 5
