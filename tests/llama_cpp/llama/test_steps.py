from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

import puna
from puna import llama_cpp
from tests.llama_cpp.llama.calls import BOS, END, EOS, saying, text
from tests.tiny_models import TOKENS

TEXT = [BOS, *range(40, 110)]
NEWLINE = TOKENS.index("<0x0A>")


@pytest.fixture(scope="module")
def logits(path):
    with puna.Model(path, threads=1) as model:
        yield model.logits


def test_scores_hold_every_row_or_the_last(load, logits):
    wanted, every, last = logits(TEXT), load(logits_all=True, n_batch=8), load(n_batch=8)
    for llama in (every, last):
        llama.eval(TEXT[:5])
        llama.eval(np.array(TEXT[5:]))
        assert llama.input_ids[: llama.n_tokens].tolist() == TEXT
        assert llama.eval_logits[-1] == llama.scores[len(TEXT) - 1].tolist() == wanted[-1].tolist()
    assert np.array_equal(every.scores[: len(TEXT)], wanted)
    assert (len(every.eval_logits), len(last.eval_logits)) == (len(TEXT), 1)
    assert every.sample(temp=0, idx=3) == wanted[3].argmax()
    with pytest.raises(RuntimeError, match="logits_all"):
        last.sample(idx=3)


def test_a_large_context_has_no_row_for_each_place(load):
    llama = load(n_ctx=65536, logits_all=True)
    llama.eval(TEXT)
    assert len(llama.scores) == 512


def test_lowering_n_tokens_goes_back(llama, logits):
    llama.eval(TEXT)
    llama.n_tokens = 40
    assert llama.sample(temp=0) == logits(TEXT[:40])[-1].argmax()
    llama.eval([7, 8])
    assert llama.eval_logits[-1] == logits([*TEXT[:40], 7, 8])[-1].tolist()
    llama.reset()
    with pytest.raises(AssertionError, match="eval"):
        llama.sample()


def test_steps_go_on_from_a_reply_finished_or_not(load, logits):
    llama = load(logits_all=True)
    llama(TEXT, max_tokens=5)
    assert llama.n_tokens == len(llama.ctx.sequence(0)) == len(TEXT) + 4
    wanted = text(llama(TEXT, seed=1))
    start = text(next(stream := llama(TEXT, seed=1, stream=True)))
    llama.eval([7])
    assert np.array_equal(llama.scores[: llama.n_tokens], logits(list(llama.eval_tokens)))
    assert start + "".join(map(text, stream)) == wanted
    assert llama.eval_tokens[-1] == 7


@pytest.mark.parametrize(("tokens", "cause"), [([-1], "-1"), ([10**6], "1000000"), ([7] * 500, "571.*512")])
def test_a_refused_eval_changes_nothing(llama, tokens, cause):
    llama.eval(TEXT)
    with pytest.raises(RuntimeError, match=cause):
        llama.eval(tokens)
    assert list(llama.eval_tokens) == llama.ctx.sequence(0).tokens == TEXT


def test_generate_takes_tokens_that_are_sent(llama, logits):
    tokens = llama.generate(TEXT, temp=0)
    first, second = next(tokens), tokens.send([7, 8])
    assert [first, second] == logits([*TEXT, first, 7, 8]).argmax(1)[[-4, -1]].tolist()
    assert next(llama.generate([9], temp=0, reset=False)) == logits([*TEXT, first, 7, 8, 9])[-1].argmax()
    assert len(list(llama.generate(TEXT, stopping_criteria=lambda ids, _: len(ids) == len(TEXT) + 3))) == 3


def test_generators_on_several_threads_do_not_mix(llama):
    def drawn(length):
        return list(islice(llama.generate(TEXT[:length], temp=0), 12))

    lengths = [3, 20, 50, 70]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(drawn, lengths)) == [drawn(length) for length in lengths]


def test_a_grammar_goes_on_from_one_sample_to_the_next(llama):
    llama.eval([BOS])
    grammar = saying("123")
    for _ in range(3):
        llama.eval([llama.sample(grammar=grammar)])
    assert llama.detokenize(list(llama.eval_tokens)) == b"123"
    assert llama.sample(grammar=grammar) in (EOS, END)


@pytest.mark.parametrize(("penalize_nl", "wanted"), [(True, 9), (False, NEWLINE)])
def test_the_newline_may_be_spared(llama, penalize_nl, wanted):
    def two_choices(tokens, logits):
        logits[:], logits[[NEWLINE, 9]] = 0, (3, 2)
        return logits

    llama.eval([BOS, NEWLINE])
    assert (
        llama.sample(temp=0, repeat_penalty=2, penalize_nl=penalize_nl, logits_processor=[two_choices])
        == wanted
    )


def test_each_step_computes_one_token(llama):
    llama.eval(TEXT)
    before = llama.ctx.model.stats
    for _ in range(10):
        llama.eval([llama.sample()])
    after = llama.ctx.model.stats
    assert after.steps - before.steps == 10
    assert after.prompt_tokens - after.cached_tokens == before.prompt_tokens + 10


def test_low_level_calls_share_the_context(llama, logits):
    llama(TEXT, max_tokens=1)
    last = llama_cpp.llama_get_logits_ith(llama.ctx, -1)
    assert last[: len(TOKENS)] == logits(TEXT)[-1].tolist()
    batch = llama_cpp.llama_batch_get_one((llama_cpp.llama_token * 2)(7, 8), 2)
    assert llama_cpp.llama_decode(llama.ctx, batch) == 0
    llama.n_tokens += 2
    assert llama.sample(temp=0) == logits([*TEXT, 7, 8])[-1].argmax()

    memory = llama_cpp.llama_get_memory(llama.ctx)
    llama_cpp.llama_memory_seq_rm(memory, 0, 4, 24)
    llama_cpp.llama_memory_seq_add(memory, 0, 24, -1, -20)
    llama.n_tokens -= 20
    llama.eval([9])
    assert llama.ctx.sequence(0).tokens == [*TEXT[:4], *TEXT[24:], 7, 8, 9]
    assert llama_cpp.llama_memory_seq_pos_max(memory, 0) == llama.n_tokens - 1


def test_the_private_members_that_programs_use(llama, logits):
    assert llama._model.token_get_text(llama.token_eos()) == "</s>"
    llama.eval(TEXT)
    assert llama._ctx.get_logits()[: len(TOKENS)] == logits(TEXT)[-1].tolist()
    assert llama._ctx.kv_cache_seq_rm(-1, 5, -1)
    assert llama_cpp.llama_memory_seq_pos_max(llama._ctx.ctx, 0) == 4
    llama._ctx.kv_cache_clear()
    assert llama_cpp.llama_memory_seq_pos_max(llama._ctx.ctx, 0) == -1
