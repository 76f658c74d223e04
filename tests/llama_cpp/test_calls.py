"""The low-level calls where the original is no guide: its older names, and input that would crash it."""

import ctypes
import itertools
import logging
from pathlib import Path

import numpy as np
import pytest

import puna
import puna.llama_cpp.llama_cpp as c
from puna.formats.reader import read_gguf
from tests.llama_cpp.scripting import Script, floats, kept
from tests.tiny_models import tiny_encoder, write_gguf, write_tiny_model

PROMPT = [1, *range(262, 290), *range(100, 120)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("calls") / "tiny.gguf")


@pytest.fixture
def s(path):
    with Script(c, path, seed=5) as script:
        yield script


def state_of(s):
    state = (ctypes.c_uint8 * c.llama_get_state_size(s.ctx))()
    assert c.llama_copy_state_data(s.ctx, state) == len(state)
    return state


def test_a_script_for_0_2_28(path):
    c.llama_backend_init(numa=False)
    model = c.llama_load_model_from_file(bytes(path), params=c.llama_model_default_params())
    params = c.llama_context_default_params()
    params.n_threads, params.logits_all = 1, True
    ctx, tokens, size = (
        c.llama_new_context_with_model(model, params),
        (c.c_int * 20)(),
        c.llama_n_vocab(model),
    )
    count = c.llama_tokenize(
        model=model,
        text=b"the thing",
        text_len=9,
        tokens=tokens,
        n_max_tokens=20,
        add_bos=True,
        special=False,
    )
    assert c.llama_eval(ctx=ctx, tokens=tokens, n_tokens=c.c_int(20), n_past=0) == 0
    assert c.llama_eval(ctx, (c.c_int * 2)(*tokens[1:3]), 2, 1) == 0  # It replaces what followed.
    assert (
        c.llama_decode(ctx, c.llama_batch_get_one((c.c_int * count)(*tokens[3:count]), count - 3, 3, 0)) == 0
    )
    with puna.Model(path, threads=1) as reference:
        wanted = reference.logits("the thing")[3:]
    assert np.array_equal(floats(c.llama_get_logits(ctx), wanted.size).reshape(-1, size), wanted)
    buffer = (ctypes.c_char * 8)()
    assert buffer[: c.llama_token_to_piece(model, c.llama_token(tokens[1]), buffer, 8)] == b" the"
    assert c.llama_get_kv_cache_token_count(ctx) == count
    assert (c.llama_token_eos(model), c.llama_token_get_type(model, 2)) == (2, c.LLAMA_TOKEN_TYPE_CONTROL)
    c.llama_free(ctx)
    c.llama_free_model(model)


def test_the_old_cache_calls_edit_as_a_sequence_does(s):
    s.feed(PROMPT)
    c.llama_kv_cache_seq_cp(s.ctx, 0, 1, 0, 40)
    c.llama_kv_cache_seq_keep(s.ctx, 1)
    c.llama_kv_cache_seq_rm(s.ctx, 1, 2, 6)
    c.llama_kv_cache_seq_shift(s.ctx, 1, 6, 40, -4)
    c.llama_kv_cache_seq_div(s.ctx, 1, 10, -1, 2)
    (twin := s.ctx.sequence(2)).extend(PROMPT[:40])
    twin.remove(2, 6)
    twin.shift(-4, 2)
    twin.divide(2, 10)
    assert s.span(0) == (-1, -1)
    assert np.array_equal(s.feed([7], 1), s.feed([7], 2))
    # Positions 5 to 9 now occur in two runs.
    c.llama_kv_cache_seq_rm(s.ctx, 1, 5, 7)
    assert s.ctx.sequence(1).positions == [at for at in twin.positions if at not in (5, 6)]
    with pytest.raises(puna.UnsupportedError, match="outside the range"):
        c.llama_kv_cache_seq_cp(s.ctx, 1, 2, 0, 3)


def test_vectors_stand_for_tokens(s, path):
    vectors = read_gguf(path).tensors["token_embd.weight"].to_floats()[PROMPT]
    assert c.llama_eval_embd(s.ctx, vectors.ctypes.data_as(c.c_float_p), len(PROMPT), 0) == 0
    assert np.array_equal(s.logits(-1), s.feed(PROMPT, 1))


@pytest.mark.parametrize("encoder", [False, True])
def test_interleaved_texts_embed_as_they_do_alone(path, tmp_path, encoder):
    path, texts = (
        write_gguf(tmp_path / "bert.gguf", *tiny_encoder()) if encoder else path,
        [PROMPT[:6], PROMPT[6:12]],
    )
    with Script(c, path, embedding=True, pooling_type=c.LLAMA_POOLING_TYPE_LAST) as s:
        assert s.decode([(texts[id][at], at, [id], False) for at in range(6) for id in (0, 1)]) == 0
        vectors = [floats(c.llama_get_embeddings_seq(s.ctx, id), c.llama_n_embd(s.model)) for id in (0, 1)]
        assert np.array_equal(vectors, s.ctx.model.embed(texts, pooling="last", normalize=False))
        assert c.llama_memory_seq_rm(s.memory, 0, -1, -1) and s.span(0) == (-1, -1)


def test_the_old_embedding_is_the_last_tokens(path):
    with Script(c, path, embedding=True) as s:
        [wanted] = s.ctx.model.embed([PROMPT], pooling="last", normalize=False)
        s.feed(PROMPT)
        assert np.array_equal(floats(c.llama_get_embeddings(s.ctx), 64), wanted)
        assert c.llama_eval(s.ctx, s.array(PROMPT), len(PROMPT), 0) == 0
        assert np.array_equal(floats(c.llama_get_embeddings(s.ctx), 64), wanted)
        assert np.array_equal(floats(c.llama_get_logits(s.ctx), s.size), s.ctx.model.logits(PROMPT)[-1])


def test_the_old_samplers_work_on_a_scripts_candidates(s):
    array = ctypes.pointer(s.candidates([1.0, 4.0, 3.0, -2.0, 2.0]))
    c.llama_sample_repetition_penalties(s.ctx, array, s.array([1, 3, 200]), 3, c.c_float(2), 0, 0)
    assert kept(array[0]) == {0: 1, 1: 2, 2: 3, 3: -4, 4: 2}
    c.llama_sample_top_k(s.ctx, array, k=3, min_keep=c.c_size_t(1))
    c.llama_sample_temperature(s.ctx, array, temp=0.5)
    c.llama_sample_softmax(s.ctx, array)
    assert list(kept(array[0]).items()) == [(2, 6), (1, 4), (4, 4)]
    assert array[0].data[0].p == pytest.approx(1 / (1 + 2 * np.exp(-2)))
    assert c.llama_sample_token_greedy(s.ctx, array) == 2


@pytest.mark.parametrize(("name", "left"), [("top_p", 2), ("min_p", 1), ("typical", 2), ("tail_free", 1)])
def test_an_old_filter(s, name, left):
    array = s.candidates(np.log([0.05, 0.5, 0.25, 0.1, 0.1]))
    getattr(c, f"llama_sample_{name}")(s.ctx, ctypes.byref(array), 0.6, 1)
    assert list(kept(array)) == [1, 2][:left]


def test_draws_follow_the_probabilities_and_the_seed(s):
    def draws():
        return [c.llama_sample_token(s.ctx, s.candidates(np.log([0.2, 0.8]))) for _ in range(200)]

    first = draws()
    assert 140 < sum(first) < 180
    state, second = state_of(s), draws()
    c.llama_set_state_data(s.ctx, state)
    assert draws() == second != first
    c.llama_set_rng_seed(s.ctx, 5)
    assert draws() == first


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_steers_alike_under_both_names(s, version):
    logits, mu = s.feed(PROMPT), c.c_float(6)
    if version == 1:
        new, old = (
            c.llama_sampler_init_mirostat(s.size, 5, 3, 0.5, 100),
            (c.llama_sample_token_mirostat, 3, 0.5, 100),
        )
    else:
        new, old = c.llama_sampler_init_mirostat_v2(5, 3, 0.5), (c.llama_sample_token_mirostat_v2, 3, 0.5)
    options = {"mirostat": version, "mirostat_tau": 3, "mirostat_eta": 0.5, "seed": 5, "temperature": 1}
    wanted = s.ctx.model.generate(PROMPT, max_tokens=12, **options).tokens
    assert old[0](s.ctx, s.candidates(logits), *old[1:], ctypes.byref(mu)) == wanted[0]
    assert mu.value != 6
    assert s.generate(new, len(wanted)) == wanted


@pytest.mark.parametrize("top_k", [0, 20])
def test_a_chain_draws_what_the_model_does(s, top_k):
    kinds = [c.llama_sampler_init_top_k(top_k), c.llama_sampler_init_top_p(0.9, 1)]
    kinds += [c.llama_sampler_init_temp(0.7), c.llama_sampler_init_dist(9)]
    options = {"top_k": top_k, "min_p": 0, "top_p": 0.9, "temperature": 0.7, "seed": 9}
    wanted = s.ctx.model.generate(PROMPT, max_tokens=12, **options).tokens
    s.feed(PROMPT)
    assert s.generate(s.chain(*kinds), len(wanted)) == wanted


def test_a_chain_leaves_what_its_samplers_leave_in_turn(s):
    logits = s.feed(PROMPT)
    kinds = [
        c.llama_sampler_init_top_k(30), c.llama_sampler_init_top_k(200), c.llama_sampler_init_top_p(0.9, 1),
        c.llama_sampler_init_typical(0.9, 1), c.llama_sampler_init_min_p(0.02, 1),
        c.llama_sampler_init_temp(0.5), c.llama_sampler_init_top_n_sigma(3),
        c.llama_sampler_init_xtc(1, 0.03, 1, 1), c.llama_sampler_init_penalties(s.size, 9, 2, 0, 0),
        c.llama_sampler_init_logit_bias(s.size, 1, (c.llama_logit_bias * 1)((logits.argmax(), -1))),
    ]  # fmt: skip
    c.llama_sampler_accept(s.chain(*kinds), logits.argmax())
    for pair in itertools.permutations(kinds, 2):
        together, in_turn = s.candidates(logits), s.candidates(logits)
        c.llama_sampler_apply(s.chain(*pair), together)
        for each in pair:
            c.llama_sampler_apply(each, in_turn)
        left = [{id: x for id, x in kept(each).items() if x > -np.inf} for each in (together, in_turn)]
        assert left[0] == left[1]


def test_the_keywords_of_0_3_38(s):
    tokens, text = s.array([0] * 9), {"text": b"a</s>", "text_len": 5}
    count = c.llama_tokenize(
        vocab=s.vocab, **text, tokens=tokens, n_tokens_max=9, add_special=False, parse_special=True
    )
    assert tokens[:count] == s.tokenize(b"a</s>", False, True)
    assert c.llama_memory_seq_pos_max(mem=s.memory, seq_id=0) == -1


def test_a_batch_keeps_a_referenced_token(s):
    batch = c.llama_batch_get_one(ctypes.byref(c.llama_token(7)), 1)
    assert c.llama_decode(s.ctx, batch) == 0 and s.ctx.sequence(0).tokens == [7]
    batch.n_tokens = 10**8
    assert c.llama_decode(s.ctx, batch) == -1


def test_rope_settings_are_the_models_options(path, caplog):
    settings = {"rope_freq_base": 500, "rope_freq_scale": 0.25, "yarn_orig_ctx": 64, "yarn_beta_fast": 4}
    with (
        Script(c, path, rope_scaling_type=c.LLAMA_ROPE_SCALING_TYPE_YARN, **settings) as s,
        puna.Model(path, rope_scaling="yarn", **settings) as model,
    ):
        assert np.array_equal(s.feed(PROMPT), model.logits(PROMPT)[-1])
    assert "override" not in caplog.text


def test_a_script_may_write_to_the_logits_and_outlive_them(s):
    s.feed(PROMPT)
    (logits := c.llama_get_logits(s.ctx))[77] = np.inf
    assert c.llama_sampler_sample(c.llama_sampler_init_dist(c.LLAMA_DEFAULT_SEED), s.ctx, -1) == 77
    assert not c.llama_get_logits_ith(s.ctx, 0) and not c.llama_get_logits_ith(s.ctx, -2)
    c.llama_free(s.ctx)
    assert logits[77] == np.inf
    with pytest.raises(puna.InputError, match="has been freed"):
        c.llama_n_ctx(s.ctx)


def test_a_cloned_grammar_goes_its_own_way(s):
    grammar = c.llama_sampler_init_grammar(s.vocab, b'root ::= "ab"', b"root")
    c.llama_sampler_accept(grammar, s.tokenize(b"-a", False)[-1])
    twin = c.llama_sampler_clone(grammar)
    c.llama_sampler_reset(grammar)
    s.feed(PROMPT)
    texts = [s.text(s.generate(s.chain(each, c.llama_sampler_init_greedy()), 5)) for each in (twin, grammar)]
    assert texts == [b"b", b"ab"]


def test_a_damaged_state_changes_nothing(s, tmp_path):
    logits, state = s.feed(PROMPT), state_of(s)
    later = s.feed([7])
    for place in [*range(0, 80, 3), len(state) // 2, len(state) - 1]:
        state[place] ^= 0x40
        assert c.llama_set_state_data(s.ctx, state) == 0
        state[place] ^= 0x40
    with Script(c, write_tiny_model(tmp_path / "other.gguf", seed=1)) as other:
        assert c.llama_set_state_data(other.ctx, state) == 0
    assert s.span(0) == (0, len(PROMPT))
    assert c.llama_set_state_data(s.ctx, state) == len(state)
    assert np.array_equal(s.logits(len(PROMPT) - 1), logits) and np.array_equal(s.feed([7]), later)


def test_a_session_of_version_1_still_opens(s):
    path, tokens, count = Path(__file__).with_name("version-1.session"), s.array([0] * 9), c.c_size_t()
    assert c.llama_load_session_file(s.ctx, bytes(path), tokens, 9, ctypes.byref(count))
    assert tokens[: count.value] == PROMPT[:2]
    assert np.array_equal(s.logits(-1), s.feed(PROMPT[:2], 1))
    assert np.array_equal(s.feed([7]), s.feed([7], 1))


def test_a_session_replaces_only_a_file_and_keeps_it_private(s, tmp_path):
    (path := tmp_path / "session").touch(0o600)
    assert c.llama_save_session_file(s.ctx, bytes(path), None, 0)
    assert path.stat().st_mode & 0o777 == 0o600 and path.read_bytes() == bytes(state_of(s))
    assert not c.llama_save_session_file(s.ctx, bytes(tmp_path), None, 0)


def test_a_batch_that_claims_too_much_is_refused(s):
    long, crowded, empty = (s.batch([(5, 0, [0], True)]) for _ in range(3))
    long.n_tokens, crowded.n_seq_id[0], empty.n_seq_id[0] = 2, 5, 0
    narrow = s.batch([(np.ones(8), 0, [0], True)])
    for batch in (long, crowded, empty, narrow, c.llama_batch(1), s.batch([(5, -1, [0], True)])):
        assert c.llama_decode(s.ctx, batch) == -1
    assert s.decode([(5, 0, [0], True), (-5, 0, [1], True)]) == -1
    assert s.span(0) == (-1, -1)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda s: c.llama_tokenize(s.vocab, b"abc", 99, s.array([0] * 200), 200, True, True),
        lambda s: c.llama_tokenize(s.vocab, b"abc", -1, None, 0, True, True),
        lambda s: c.llama_tokenize(
            s.vocab, b"abc", 3, ctypes.cast(s.array([0]), c.llama_token_p), 9, True, True
        ),
        lambda s: c.llama_tokenize(s.vocab, b"abc", 3, ctypes.byref(c.llama_token()), 9, True, True),
        lambda s: c.llama_token_to_piece(s.vocab, 291, None, 9, 0, True),
        lambda s: c.llama_vocab_get_text(s.vocab, -1),
        lambda s: s.text([s.size]),
        lambda s: c.llama_model_desc(s.model, (ctypes.c_char * 2)(), 99),
        lambda s: c.llama_batch_init(-1, 0, 1),
        lambda s: c.llama_batch_get_one(s.array([1]), 2),
        lambda s: c.llama_eval(s.ctx, s.array([1]), 1, -1),
        lambda s: c.llama_memory_seq_add(s.memory, 256, 0, 1, 1),
        lambda s: c.llama_memory_seq_div(s.memory, 0, 0, 1, 0),
        lambda s: c.llama_sampler_sample(c.llama_sampler_init_greedy(), s.ctx, 0),
        lambda s: (s.feed([1]), c.llama_sampler_sample(s.chain(), s.ctx, 0)),
        lambda s: c.llama_sampler_accept(c.llama_sampler_init_penalties(9, 9, 2, 0, 0), 9),
        lambda s: c.llama_sampler_init_penalties(0, 9, 2, 0, 0),
        lambda s: c.llama_sampler_init_logit_bias(9, 1, (c.llama_logit_bias * 1)((9, 1))),
        lambda s: c.llama_sampler_init_dry(s.vocab, 1, 2, 2, 9, (ctypes.c_char_p * 1)(b"a"), 2),
        lambda s: c.llama_sample_softmax(s.ctx, c.llama_token_data_array((c.llama_token_data * 1)(), 2)),
        lambda s: c.llama_sample_softmax(s.ctx, c.llama_token_data_array((c.llama_token_data * 1)((-1,)), 1)),
        lambda s: c.llama_sample_token(s.ctx, s.candidates([np.nan, 1])),
        lambda s: c.llama_sample_token_greedy(s.ctx, s.candidates([-np.inf])),
    ],
)
def test_a_bad_count_or_id_is_an_error(s, mistake):
    with pytest.raises(puna.InputError):
        mistake(s)


def test_a_wrong_type_is_an_error(s):
    for mistake in (lambda: c.llama_n_ctx(None), lambda: c.llama_n_ctx(s.model), lambda: s.span(0.5)):
        with pytest.raises(ctypes.ArgumentError):
            mistake()
    with pytest.raises(TypeError, match="must hold c_int"):
        c.llama_batch_get_one((ctypes.c_int64 * 1)(), 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"type_k": c.GGML_TYPE_Q5_1},
        {"attention_type": 1},
        {"yarn_ext_factor": 0.5},
        {"ctx_type": 1},
        {"rope_scaling_type": 3},
    ],
)
def test_an_unsupported_setting_is_named(path, settings):
    with pytest.raises(puna.UnsupportedError, match=next(iter(settings))):
        Script(c, path, **settings)


def test_a_lacking_call_is_named():
    with pytest.raises(puna.UnsupportedError, match="llama_beam_search"):
        c.llama_beam_search(None)


def test_the_log_callback_hears_one_notice_and_each_error(path, capsys):
    heard, level = [], logging.getLogger("puna").level
    c.llama_log_set(c.llama_log_callback(lambda *said: heard.append(said)), ctypes.c_void_p(7))
    try:
        with Script(c, path, {"n_gpu_layers": 9}, kv_unified=True) as s:
            s.decode([])
            c.llama_print_timings(s.ctx)
    finally:
        c.llama_log_set(None, None)
    assert [said[1] for said in heard if said[0] > 2] == [
        b"Ignoring n_gpu_layers, kv_unified, which would only tune llama.cpp's speed\n",
        b"llama_decode: the batch has 0 tokens\n",
    ]
    assert heard[-1][::2] == (2, 7) and b"eval time" in heard[-1][1]
    assert logging.getLogger("puna").level == level and capsys.readouterr().err == ""
