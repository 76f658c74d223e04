import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import puna
from puna.engine.scheduler import Scheduler
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from tests.tiny_models import write_tiny_model

TOKENS = np.random.default_rng(0).integers(5, 290, 100).tolist()
PLAIN = {"seed": 1, "ignore_eos": True}


def next_logits(model, sequence, token=7):
    seen = []
    watch = [lambda tokens, logits: seen.append(logits.copy())]
    model.generate([*sequence.tokens, token], sequence=sequence, max_tokens=1, stopping_criteria=watch)
    return seen[0]


def filled(model, tokens=TOKENS):
    sequence = model.sequence()
    sequence.extend(tokens)
    return sequence


@pytest.mark.parametrize(("cache_type", "tolerance"), [("f16", 0.002), ("q8_0", 0.02), ("q4_0", 0.25)])
@pytest.mark.parametrize(
    "settings", [{}, {"rope.dimension_count": 24, "rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}]
)
def test_moved_keys_are_those_of_their_new_positions(tmp_path, cache_type, tolerance, settings):
    # With one layer, a token's key and value depend on nothing but itself and its position.
    path = write_tiny_model(tmp_path / "m.gguf", layers=1, width=256, settings=settings)

    def attended(positions):
        tokens = [*TOKENS[:10], *TOKENS[45:], 7]
        chunk = Chunk(tokens, positions, 0, range(3), 1)
        return Interpreter(build_network(read_gguf(path)).results["logits"]).run([chunk])[0]

    with puna.Model(path, cache_type_k=cache_type) as model:
        sequence = filled(model)
        sequence.remove(10, 45)
        sequence.shift(-35, 10)
        sequence.divide(4, 0, 40)
        sequence.shift(300, -5)
        positions = [*(n // 4 for n in range(40)), *range(40, 60), *range(360, 366)]
        assert sequence.positions == positions[:-1]
        wanted, unmoved = attended(positions), attended([*range(10), *range(45, 101)])
        error = np.linalg.norm(next_logits(model, sequence) - wanted) / np.linalg.norm(unmoved - wanted)
    assert error < tolerance


def test_a_sequence_changes_no_reply_and_keeps_every_token(model):
    sequence = model.sequence()
    first = model.generate(TOKENS[:50], sequence=sequence, max_tokens=9, **PLAIN)
    assert sequence.tokens == TOKENS[:50] + first.tokens
    for prompt, cached in [([*sequence.tokens, 9], 58), (TOKENS[:41] + TOKENS[:3], 41), (TOKENS[:41], 40)]:
        reply = model.generate(prompt, sequence=sequence, max_tokens=9, **PLAIN)
        assert reply.tokens == model.generate(prompt, max_tokens=9, **PLAIN).tokens
        assert reply.usage.cached_tokens == cached


def test_a_copy_shares_pages_and_goes_its_own_way(model):
    original = filled(model)
    twin = original.copy()
    assert (model.cache.used, model.cache.shared) == (4, 3)
    assert str(model.cache) == "16 pages of 32 tokens: 4 used (3 shared), 0 remembered, 12 free\n2221"
    twin.remove(5, 9)
    twin.shift(-4, 5)
    edited = next_logits(model, twin)
    np.testing.assert_array_equal(next_logits(model, original), model.logits([*TOKENS, 7])[-1])
    # The edited pages do not stand in for those of the same tokens, read afresh.
    fresh = next_logits(model, filled(model, twin.tokens[:-2]))
    np.testing.assert_array_equal(fresh, model.logits(twin.tokens[:-1])[-1])
    assert not np.array_equal(fresh, edited)
    original.keep()
    assert (len(twin), model.cache.used) == (0, 4)
    del original
    assert model.cache.used == 0 < model.cache.remembered


def test_an_edited_sequence_survives_a_full_cache(model):
    sequence = filled(model)
    sequence.divide(3)
    wanted = next_logits(model, sequence.copy())
    model.generate([8] * 511)
    assert model.cache.used == 0
    np.testing.assert_array_equal(next_logits(model, sequence), wanted)


def test_a_context_shift_goes_on_as_the_same_edits_by_hand_do(path):
    with puna.Model(path, context=64) as model:
        options, sequence = {"temperature": 0, "ignore_eos": True}, model.sequence()
        prompt = [1, *TOKENS[:39]]
        reply = model.generate(
            prompt, sequence=sequence, max_tokens=200, context_shift=True, n_keep=4, **options
        )
        assert (len(reply.tokens), sequence.tokens[:5]) == (200, prompt[:5])
        assert sequence.tokens[5:] == reply.tokens[5 - len(sequence) :]
        assert model.generate(prompt, **options).tokens == reply.tokens[:24]
        by_hand = filled(model, prompt + reply.tokens[:23])
        by_hand.remove(5, 34)
        by_hand.shift(-29, 5)
        later = model.generate(
            by_hand.tokens + reply.tokens[23:24], sequence=by_hand, max_tokens=25, **options
        )
        assert later.tokens == reply.tokens[24:49]


def test_self_extend_groups_all_but_the_last_window_whatever_is_cached(model):
    options, sequence = {"max_tokens": 10, "grp_attn_n": 4, "grp_attn_w": 48, **PLAIN}, model.sequence()
    cold = model.generate(TOKENS, sequence=sequence, **options)
    assert sequence.positions == [*(n // 4 for n in range(96)), *range(24, 38)]
    assert model.generate(TOKENS, max_tokens=10, **PLAIN).tokens != cold.tokens
    assert model.generate(TOKENS, **options).tokens == cold.tokens


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda model, sequence: sequence.shift(-1), "positions must stay from 0"),
        (lambda model, sequence: sequence.shift(2**70), "positions must stay from 0"),
        (lambda model, sequence: sequence.divide(0), "1 or more"),
        (lambda model, sequence: sequence.remove(1.5), "start must be an integer"),
        (lambda model, sequence: sequence.extend([5] * 500), "600 tokens, but the context is 512"),
        (lambda model, sequence: sequence.extend([-1]), "outside the vocabulary"),
        (lambda model, sequence: model.generate("a", sequence=[1]), "must come from this model"),
        (lambda model, sequence: model.generate_many(["a", "b"], sequence=sequence), "in use"),
        (lambda model, sequence: model.generate("a", context_shift=True, n_keep=510), "cannot keep 511"),
        (lambda model, sequence: model.generate("a", grp_attn_n=3), "must be a multiple"),
        (lambda model, sequence: model.generate("a", grp_attn_n=2, context_shift=True), "together"),
    ],
)
def test_misuse_is_refused_and_changes_nothing(model, misuse, message):
    sequence = filled(model)
    with pytest.raises(puna.InputError, match=message):
        misuse(model, sequence)
    assert (sequence.tokens, sequence.positions) == (TOKENS, list(range(100)))


@pytest.mark.parametrize("use", ["copy", "to_bytes", "clear"])
def test_dropping_a_sequence_and_its_model_needs_no_garbage_collection(path, use):
    gc.disable()
    try:
        sequence = filled(model := puna.Model(path))
        getattr(sequence, use)()
        assert model.cache.shared == 0
        getattr(sequence, use)()
        dropped = [weakref.ref(each) for each in (sequence, model)]
        del sequence, model
        assert [each() for each in dropped] == [None, None]
    finally:
        gc.enable()


def test_a_sequence_has_the_whole_reply_that_another_thread_finished(model, monkeypatch):
    record, drawn, sequence = Scheduler.record, threading.Event(), model.sequence()

    def late(scheduler, request, *results):
        if request.prompt_length == len(TOKENS):
            drawn.set()
            time.sleep(0.1)
        record(scheduler, request, *results)

    monkeypatch.setattr(Scheduler, "record", late)
    stream = model.stream(TOKENS, sequence=sequence, max_tokens=1)
    with ThreadPoolExecutor() as pool:
        pool.submit(model.score, [7])
        assert drawn.wait(60)
        assert TOKENS + stream.result().tokens == sequence.tokens


@pytest.mark.parametrize("earlier", ["plain", "longer", "up to a window's end"])
def test_self_extend_replies_alike_whatever_the_sequence_held(model, earlier):
    options, sequence = {"grp_attn_n": 4, "grp_attn_w": 40, "logprobs": 0, **PLAIN}, model.sequence()
    if earlier == "plain":
        sequence.extend(TOKENS)
    elif earlier == "longer":
        model.generate(TOKENS, sequence=sequence, max_tokens=30, **options)
    else:
        model.generate(TOKENS[:80], sequence=sequence, max_tokens=1, **options)
    prompt = [*sequence.tokens[:100], 7]
    reply = model.generate(prompt, sequence=sequence, max_tokens=5, **options)
    assert reply.logprobs == model.generate(prompt, max_tokens=5, **options).logprobs
    assert reply.usage.cached_tokens >= (40 if earlier == "plain" else 80)


def test_a_closed_model_says_so_each_time(model):
    sequence = filled(model)
    model.close()
    for _ in range(2):
        with pytest.raises(puna.InputError, match="closed"):
            sequence.remove(3)
