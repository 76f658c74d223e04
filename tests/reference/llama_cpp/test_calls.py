"""Each script runs on llama-cpp-python and on Puna, and must see the same."""

import ctypes

import llama_cpp.llama_cpp as original
import numpy as np
import pytest

import puna.llama_cpp.llama_cpp as ours
from benchmarks.files import model_file
from tests.llama_cpp.scripting import Script, floats, kept
from tests.tiny_models import tiny_encoder, write_gguf, write_tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
PROMPT = [1, *range(262, 290), *range(100, 120)]
FUNCTIONS = (ctypes._CFuncPtr, type(floats))
SEVERAL = {"n_seq_max": 4, "kv_unified": True}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, (metadata, tensors) = tmp_path_factory.mktemp("models"), tiny_encoder(labels=1)
    metadata["tokenizer.ggml.token_type_count"] = 2
    return {
        "tiny": write_tiny_model(folder / "tiny.gguf"),
        "ranker": write_gguf(folder / "ranker.gguf", metadata, tensors),
        "real": model_file("SmolLM2-135M", "F16"),
        "encoder": model_file("MiniLM-L6", "F16"),
    }


def on_both(script):
    """Make a test of a generator that takes `c`, the module. Arrays may differ by float16's rounding."""

    def test(files, tmp_path, case):
        wanted, got = (list(script(c, files, tmp_path, case)) for c in (original, ours))
        assert wanted
        for number, (one, other) in enumerate(zip(wanted, got, strict=True)):
            if isinstance(one, np.ndarray):
                np.testing.assert_allclose(
                    other, one, atol=0.01 * np.abs(one).max(), err_msg=f"result {number}"
                )
            else:
                assert other == one, f"result {number}"

    return test


def cases(*values):
    return pytest.mark.parametrize("case", values or [None], ids=str)


def test_the_names_have_the_same_values():
    functions = vars(original).items()
    calls = [name for name, each in functions if name.startswith("llama_") and isinstance(each, FUNCTIONS)]
    assert len(calls) > 250
    assert [name for name in calls if not hasattr(ours, name)] == []
    shared = [name for name in ours.__all__ if name.isupper() and hasattr(original, name)]
    assert len(shared) > 130
    assert {name: getattr(ours, name) for name in shared} == {
        name: getattr(original, name) for name in shared
    }


@cases("model", "context", "sampler_chain")
@on_both
def test_default_parameters(c, files, folder, case):
    params = getattr(c, f"llama_{case}_default_params")()
    for name, _ in getattr(original, f"llama_{case}_params")._fields_:
        value = getattr(params, name)
        yield (
            name,
            getattr(type(params), name).offset,
            value if isinstance(value, int | float) else bool(value),
        )


@cases("tiny", "real", "encoder")
@on_both
def test_facts(c, files, folder, case):
    with Script(c, files[case], n_ctx=300, n_batch=200, n_ubatch=100) as s:
        facts = """n_ctx_train n_embd n_embd_inp n_embd_out n_layer n_head n_head_kv n_swa n_cls_out size
            n_params rope_freq_scale_train has_encoder has_decoder is_recurrent meta_count"""
        yield {name: getattr(c, f"llama_model_{name}")(s.model) for name in facts.split()}
        yield c.llama_n_head(s.model), c.llama_n_vocab(s.vocab), c.llama_model_chat_template(s.model, None)
        facts = "n_ctx n_batch n_ubatch n_seq_max n_threads pooling_type"
        yield {name: getattr(c, f"llama_{name}")(s.ctx) for name in facts.split()}
        facts = "type bos eos eot sep nl pad mask fim_pre fim_sep get_add_bos get_add_eos"
        yield {name: getattr(c, f"llama_vocab_{name}")(s.vocab) for name in facts.split()}
        for name in ("get_text", "get_score", "get_attr", "is_eog", "is_control"):
            yield name, [getattr(c, f"llama_vocab_{name}")(s.vocab, token) for token in (0, 1, 2, 101, 270)]
        key, value, metadata = ctypes.create_string_buffer(99), ctypes.create_string_buffer(20), {}
        for index in range(c.llama_model_meta_count(s.model) + 1):
            length = c.llama_model_meta_key_by_index(s.model, index, key, 99)
            metadata[key.value] = length, c.llama_model_meta_val_str(s.model, key, value, 20), value.value
        yield metadata


@cases("tiny", "real")
@on_both
def test_tokenizing(c, files, folder, case):
    with Script(c, files[case], {"vocab_only": True}) as s:
        flags, buffer = [(False, False), (False, True), (True, False), (True, True)], (ctypes.c_char * 32)()
        for text in [b"", b"the thing", " a<|im_end|> é😀\n".encode()]:
            for tokens in [s.tokenize(text, *pair) for pair in flags]:
                yield tokens, [s.text(tokens, *pair) for pair in flags], s.text(tokens, room=1)
        for token in (0, 1, 2, 4, 20, 261, 290):
            for room, lstrip, special in [(32, 0, False), (32, 1, True), (1, 0, True)]:
                count = c.llama_token_to_piece(s.vocab, c.llama_token(token), buffer, room, lstrip, special)
                yield token, count, buffer[: max(count, 0)]


@cases()
@on_both
def test_batches(c, files, folder, case):
    with Script(c, files["tiny"], **SEVERAL) as s:
        yield s.decode([(token, at, [0, 1, 2], at in (3, 40)) for at, token in enumerate(PROMPT)])
        yield floats(c.llama_get_logits(s.ctx), 2 * s.size)
        yield from (s.logits(3), s.logits(40), s.logits(-2))
        end = len(PROMPT)
        yield s.decode(
            [(9, end, [2], 1), (8, 0, [3], 0), (7, end, [1], 1), (6, end + 1, [2], 1), (5, 1, [3], 1)]
        )
        yield floats(c.llama_get_logits(s.ctx), 4 * s.size)
        yield c.llama_decode(s.ctx, c.llama_batch_get_one(tokens := s.array([30, 31]), len(tokens)))
        yield s.logits(1)
        vectors = np.random.default_rng(0).normal(size=(3, 64))
        yield s.decode([(vector, at, [3], True) for at, vector in enumerate(vectors, 2)])
        yield from (s.logits(0), s.logits(2), s.feed([5], 3), [s.span(id) for id in range(4)])


@cases()
@on_both
def test_return_codes(c, files, folder, case):
    yield c.llama_model_load_from_file(bytes(folder / "absent.gguf"), c.llama_model_default_params())
    with Script(c, files["tiny"], n_ctx=256) as s:
        s.feed(PROMPT)
        end = len(PROMPT)
        for token, at, sequence in [(-1, end, 0), (s.size, end, 0), (5, 3, 0), (5, end + 1, 0), (5, 0, 300)]:
            yield s.decode([(token, at, [sequence], True)])
        yield s.decode([]), s.decode([(5, end, [0], True), (5, end + 2, [0], True)])
        yield s.decode([(5, at, [0], False) for at in range(end, 257)]), s.span(0)
        yield s.decode([(5, at, [0], False) for at in range(end, 256)]), s.span(0)


@cases(
    {"rope_freq_base": 500},
    {"rope_freq_scale": 0.25},
    {"rope_freq_scale": 0.25, "rope_scaling_type": 0},
    {"rope_freq_scale": 0.25, "rope_scaling_type": 2},
    {"rope_freq_scale": 0.25, "rope_scaling_type": 2, "yarn_orig_ctx": 64, "yarn_beta_fast": 4},
    {"rope_freq_scale": 0.25, "rope_scaling_type": 2, "yarn_attn_factor": 2},
    {"rope_freq_scale": 0.25, "rope_scaling_type": 2, "yarn_ext_factor": 0},
    {"rope_freq_scale": 0.25, "yarn_ext_factor": 1},
    {"yarn_attn_factor": 1.3},
)  # fmt: skip
@on_both
def test_rope_settings(c, files, folder, case):
    with Script(c, files["tiny"], **case) as s:
        yield s.feed(PROMPT)


@cases()
@on_both
def test_overrides_and_progress(c, files, folder, case):
    overrides, seen = (c.llama_model_kv_override * 2)(), []
    overrides[0].tag, overrides[0].key = (
        c.LLAMA_KV_OVERRIDE_TYPE_FLOAT,
        b"llama.attention.layer_norm_rms_epsilon",
    )
    overrides[0].value.val_f64 = 0.5
    progress = c.llama_progress_callback(lambda share, _: seen.append(share) or True)
    with Script(c, files["tiny"], {"kv_overrides": overrides, "progress_callback": progress}) as s:
        yield from (s.feed(PROMPT), (seen[0], seen[-1]))
    params = c.llama_model_default_params()
    params.progress_callback = c.llama_progress_callback(lambda share, _: False)
    yield c.llama_model_load_from_file(bytes(files["tiny"]), params)


@cases()
@on_both
def test_editing_the_cache(c, files, folder, case):
    with Script(c, files["tiny"], **SEVERAL) as s:
        s.feed(PROMPT)
        for name, *arguments in [
            ("cp", 0, 1, -1, -1), ("cp", 0, 2, 5, 40), ("rm", 0, 4, 20), ("rm", -1, 30, -1), ("keep", 2),
            # In llama.cpp a shift moves a shared token for all its sequences, so these come last.
            ("rm", 2, 9, 20), ("add", 2, 20, -1, -11), ("add", 2, -1, -1, -7), ("add", 2, 0, -1, 100),
        ]:  # fmt: skip
            yield (
                getattr(c, f"llama_memory_seq_{name}")(s.memory, *arguments),
                [s.span(id) for id in range(3)],
            )
            yield from (s.feed([7], id) for id in range(3) if s.span(id)[1] >= 0)
        c.llama_memory_seq_div(s.memory, 2, 0, -1, 3)  # The keys differ: llama.cpp turns them the wrong way.
        yield s.span(2)
        c.llama_memory_clear(s.memory, True)
        yield from (s.span(2), s.feed(PROMPT))


@cases(*[(model, pooling) for model in ("tiny", "encoder") for pooling in range(4)], ("ranker", 4))
@on_both
def test_embeddings(c, files, folder, case):
    model, pooling = case
    with Script(c, files[model], embeddings=True, pooling_type=pooling, **SEVERAL) as s:
        entries = [
            (token, at, [id], True) for id in (0, 1) for at, token in enumerate(PROMPT[id : 9 + 3 * id])
        ]
        yield (c.llama_decode if model == "tiny" else c.llama_encode)(s.ctx, s.batch(entries))
        width = 1 if model == "ranker" else c.llama_model_n_embd(s.model)
        if pooling:
            yield from (floats(c.llama_get_embeddings_seq(s.ctx, id), width) for id in (0, 1))
        else:
            yield floats(c.llama_get_embeddings(s.ctx), len(entries) * width)
            yield floats(c.llama_get_embeddings_ith(s.ctx, 11), width)
        yield bool(c.llama_get_embeddings_seq(s.ctx, 2))


@cases()
@on_both
def test_states_and_sessions(c, files, folder, case):
    path, tokens, count = bytes(folder / "session"), (c.llama_token * 99)(), ctypes.c_size_t()
    with Script(c, files["tiny"], **SEVERAL) as s:
        s.feed(PROMPT)
        s.feed(PROMPT[:9], 1)
        whole = (ctypes.c_uint8 * c.llama_state_get_size(s.ctx))()
        one = (ctypes.c_uint8 * c.llama_state_seq_get_size(s.ctx, 1))()
        yield c.llama_state_get_data(s.ctx, whole, len(whole)) == len(whole)
        yield c.llama_state_seq_get_data(s.ctx, one, len(one), 1) == len(one)
        yield c.llama_state_get_data(s.ctx, (ctypes.c_uint8 * 9)(), 9)
        yield c.llama_state_save_file(s.ctx, path, s.array(PROMPT), len(PROMPT))
        written = c.llama_state_seq_save_file(s.ctx, path + b"1", 1, s.array(PROMPT), 9)
    with Script(c, files["tiny"], **SEVERAL) as s:
        yield c.llama_state_set_data(s.ctx, whole, len(whole)) == len(whole)
        yield c.llama_state_seq_set_data(s.ctx, one, len(one), 3) == len(one)
        yield from (s.feed([7], id) for id in (0, 1, 3))
        for name, room in [(path + b"absent", 99), (path, 3), (path, 99)]:
            yield c.llama_load_session_file(s.ctx, name, tokens, room, ctypes.byref(count))
        yield tokens[: count.value], [s.span(id) for id in range(4)]
        yield c.llama_state_seq_load_file(s.ctx, path + b"1", 2, tokens, 99, ctypes.byref(count)) == written
        yield from (count.value, s.feed([7], 2), c.llama_state_set_data(s.ctx, whole, 100))


@cases(
    ("top_k", 7), ("top_k", 100), ("top_k", -1), ("top_p", 0.7, 1), ("top_p", 0.01, 5), ("min_p", 0.1, 1),
    ("typical", 0.5, 1), ("top_n_sigma", 1.5), ("xtc", 1.0, 0.02, 1, 5), ("temp", 0.5), ("temp", 0.0),
    ("temp_ext", 1.0, 0.5, 2.0), ("penalties", 200, 9, 1.5, 0.25, 0.5), ("penalties", 200, -1, 1.5, 0, 0),
    ("dry", 1.0, 1.75, 2, 64), ("dry", 1.0, 1.75, 2, -1), ("logit_bias", 200, 2), ("greedy",),
)  # fmt: skip
@on_both
def test_a_sampler_leaves_the_same_candidates(c, files, folder, case):
    name, *arguments = case
    with Script(c, files["tiny"], {"vocab_only": True}) as s:
        if name == "dry":
            arguments = [s.vocab, *arguments, (ctypes.c_char_p * 1)(b"\n"), 1]
        if name == "logit_bias":
            arguments.append((c.llama_logit_bias * 2)((3, 2.5), (4, -np.inf)))
        chain = s.chain(getattr(c, f"llama_sampler_init_{name}")(*arguments))
        for token in [20, 21, 22, 23, 24, 9, 9, 20, 21, 22, 23]:
            c.llama_sampler_accept(chain, token)
        for sampler in (c.llama_sampler_clone(chain), chain):
            candidates = s.candidates(np.random.default_rng(0).normal(0, 2, 200))
            c.llama_sampler_apply(sampler, ctypes.byref(candidates))
            left = {id: logit for id, logit in sorted(kept(candidates).items()) if logit > -np.inf}
            yield from (list(left), np.array(list(left.values())), (candidates.size, candidates.selected))
            c.llama_sampler_reset(chain)


@cases()
@on_both
def test_a_real_model_writes_the_same_text(c, files, folder, case):
    with Script(c, files["real"]) as s:
        s.feed(
            s.tokenize(
                b"<|im_start|>user\nName the capital of France.<|im_end|>\n<|im_start|>assistant\n",
                True,
                True,
            )
        )
        grammar = c.llama_sampler_init_grammar(s.vocab, b'root ::= "It is " [A-Z] [a-z]+ "."', b"root")
        chain = s.chain(grammar, c.llama_sampler_init_top_k(1), c.llama_sampler_init_dist(3))
        yield s.text(s.generate(chain, 12), unparse_special=True)
        yield c.llama_sampler_chain_n(chain), c.llama_sampler_get_seed(chain)
        yield [c.llama_sampler_name(c.llama_sampler_chain_get(chain, index)) for index in range(3)]
        yield bool(c.llama_sampler_init_grammar(s.vocab, b"root ::= (", b"root"))
        c.llama_sampler_free(chain)
