"""Replies of Dream and LLaDA."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import puna
from puna import llama_cpp
from puna.errors import UnsupportedError
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from tests.designs.diffusion import MASK, TINY
from tests.tiny_models import TOKENS, write_tiny_model

PROMPT = np.random.default_rng(0).integers(5, len(TOKENS), 41).tolist()
REPLY = {"max_tokens": 40, "diffusion_steps": 10, "seed": 1, "ignore_eos": True, "logprobs": 1}
ORDERS = ("origin", "confidence", "margin", "entropy", "random")


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return {name: design.write(tmp_path_factory.mktemp(name) / "model.gguf") for name, design in TINY.items()}


@pytest.fixture(scope="module")
def models(paths):
    with puna.Model(paths["dream"], threads=2) as dream, puna.Model(paths["llada"], threads=2) as llada:
        yield {"dream": dream, "llada": llada}


@pytest.fixture
def dream(models):
    return models["dream"]


def histories(model, prompt, **options):
    with model.stream(prompt, **options) as stream:
        return list(stream.canvases()), stream.result()


def worked_by_hand(model, shift, order, quotas):
    """The reply after each step, from all the logits. A quota is where a block ends, and a count."""
    reply = [None] * 12
    for end, count in quotas:
        logits = model.logits(PROMPT + [MASK if each is None else each for each in reply]).astype(float)
        odds = np.exp(logits[len(PROMPT) - shift :])
        odds[:, MASK] *= 1 - shift  # Dream's odds are those that the samplers leave.
        odds /= odds.sum(1, keepdims=True)
        best, ranked = 1 + odds[:, 1:].argmax(1), np.sort(odds)
        sureness = {
            "confidence": odds[range(len(odds)), best],
            "margin": ranked[:, -1] - ranked[:, -2],
            "entropy": (odds * np.log(odds + 1e-30)).sum(1),
        }[order]
        masked = [place for place in range(end) if reply[place] is None]
        for place in sorted(masked, key=lambda place: -sureness[place])[:count]:
            reply[place] = best[place]
        yield reply.copy()


@pytest.mark.parametrize("name", TINY)
def test_the_plan_computes_the_graph_and_no_key_is_left_over(name, paths, models, caplog):
    graph = build_network(read_gguf(paths[name])).results["logits"]
    wanted = Interpreter(graph).run([Chunk(PROMPT, range(41), 0, range(2), 41)])
    logits = models[name].logits(PROMPT)
    assert np.abs(logits - wanted).max() < 5e-3 * np.abs(wanted).max()
    assert (models[name].logits([*PROMPT[:-1], MASK])[0] != logits[0]).all()
    assert not caplog.text


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("order", ["confidence", "margin", "entropy"])
@pytest.mark.parametrize(
    ("schedule", "quotas"),
    [
        ({"diffusion_eps": 1e-3, "diffusion_steps": 4}, [(12, 2), (12, 3), (12, 3), (12, 4)]),
        ({"diffusion_block_length": 6, "diffusion_steps": 4}, [(6, 3), (6, 3), (12, 3), (12, 3)]),
    ],
)
def test_each_step_against_a_plain_loop(models, name, order, schedule, quotas):
    plain = {"max_tokens": 12, "temperature": 0, "samplers": ["temperature"], "diffusion_algorithm": order}
    canvases, completion = histories(models[name], PROMPT, **plain, **schedule)
    wanted = list(worked_by_hand(models[name], int(name == "dream"), order, quotas))
    assert [each.tokens for each in canvases] == [[None] * 12, *wanted]
    assert [(each.step, each.steps) for each in canvases] == [(step, 4) for step in range(5)]
    assert completion.tokens == wanted[-1]


@pytest.mark.parametrize("name", TINY)
def test_origin_fills_each_place_from_its_own_row(models, name):
    options = REPLY | {"temperature": 0, "ignore_eos": True, "diffusion_algorithm": "origin"}
    canvases, _ = histories(models[name], PROMPT, **options)
    banned = [MASK, *models[name].special_tokens.end]
    for before, after in pairwise(canvases):
        logits = models[name].logits(PROMPT + [each or MASK for each in before.tokens])
        logits[:, banned] = -np.inf
        best = logits.argmax(1)[len(PROMPT) - (name == "dream") :]
        assert after.tokens == [
            old or (new and int(best[at]))
            for at, (old, new) in enumerate(zip(before.tokens, after.tokens, strict=True))
        ]
    assert len(canvases) > 5
    assert None not in canvases[-1].tokens


@pytest.mark.parametrize("name", TINY)
def test_a_seed_gives_the_same_bits_in_any_batch(name, paths, models):
    model = models[name]
    # Seven rows of logits to a pass, and pages for only one of the replies.
    with puna.Model(paths[name], threads=1, batch_size=7, context=96, cache_size=96) as cramped:
        np.testing.assert_array_equal(cramped.logits(PROMPT), model.logits(PROMPT))
        for order in ORDERS:
            options = REPLY | {"diffusion_algorithm": order, "diffusion_alg_temp": 0.1, "repeat_penalty": 1.2}
            wanted, prompts = model.generate(PROMPT, **options), [PROMPT[7:], PROMPT, PROMPT[:3]]
            assert model.generate_many(prompts, **options)[1].logprobs == wanted.logprobs
            assert cramped.generate_many(prompts, **options)[1].logprobs == wanted.logprobs
            assert model.generate(PROMPT, **options | {"seed": 2}).tokens != wanted.tokens
        assert cramped.cache.used == 0


def test_replies_share_their_steps_and_idle_steps_are_free(dream):
    before = dream.stats
    dream.generate_many([PROMPT, PROMPT[:9], "hello"], **REPLY)
    assert (dream.stats.steps - before.steps, dream.stats.generated_tokens - before.generated_tokens) == (
        10,
        120,
    )
    dream.generate(PROMPT, max_tokens=3, ignore_eos=True)
    assert dream.stats.steps - before.steps == 12  # Of 64 timesteps, only the last two fill any of three.


def test_streams_on_many_threads(paths):
    with puna.Model(paths["llada"], threads=1) as model, ThreadPoolExecutor(3) as pool:
        streams = [model.stream(PROMPT, **REPLY) for _ in range(3)]
        assert list(pool.map("".join, streams)) == [model.generate(PROMPT, **REPLY).text] * 3


def test_a_reply_ends_once_its_start_holds_an_end(models):
    model, options = models["llada"], REPLY | {"diffusion_block_length": 8, "ignore_eos": False}
    options |= {"logit_bias": dict.fromkeys(range(1, 262), -np.inf)}  # Only letters are left.
    whole, steps = model.generate(PROMPT, **options), model.stats.steps
    stopped = model.generate(PROMPT, stop=whole.text[3:6], **options)
    assert (stopped.text, stopped.finish_reason) == (whole.text.partition(whole.text[3:6])[0], "stop")
    assert model.stats.steps - steps <= 2
    canvases, ended = histories(model, PROMPT, logit_bias={2: 100}, max_tokens=4, diffusion_steps=2)
    assert (ended.text, ended.tokens, ended.finish_reason, canvases[0].text) == ("", [2], "stop", "░░░░")


def test_the_length_of_a_reply(dream):
    def length(prompt, **options):
        return len(dream.generate(prompt, diffusion_steps=1, ignore_eos=True, **options).tokens)

    assert [length(PROMPT), length(PROMPT, max_tokens=0), length([5] * 2040, max_tokens=10**9)] == [128, 0, 8]
    reply = dream.chat([{"role": "user", "content": "the <unk> is the mask"}], **REPLY | {"seed": None})
    again = dream.chat([{"role": "user", "content": "the <unk> is the mask"}], **REPLY | {"seed": reply.seed})
    assert (reply.text, reply.finish_reason) == (again.text, "length")


def test_a_cancelled_or_failed_reply_harms_no_other(dream):
    wanted = dream.generate(PROMPT, **REPLY).tokens
    cancelled, kept = dream.stream(PROMPT, **REPLY), dream.stream(PROMPT, **REPLY)
    failing = dream.stream(PROMPT, logits_processors=lambda *_: 1 / 0)
    for canvas in cancelled.canvases():
        if canvas.step == 2:
            cancelled.cancel()
    assert (canvas.step, cancelled.result().finish_reason, kept.result().tokens) == (2, "cancelled", wanted)
    with pytest.raises(ZeroDivisionError):
        list(failing.canvases())


def test_an_interrupted_step_is_taken_again(dream):
    calls = iter(range(10**6))

    def interrupt(*_):
        if next(calls) == 100:
            raise KeyboardInterrupt

    stream = dream.stream(PROMPT, logits_processors=interrupt, **REPLY)
    with pytest.raises(KeyboardInterrupt):
        stream.result()
    assert stream.result().logprobs == dream.generate(PROMPT, **REPLY).logprobs


@pytest.mark.parametrize(
    "options",
    [
        {"grammar": 'root ::= "a"'}, {"json_schema": {}}, {"json_mode": True}, {"regex": "a"},
        {"tools": [{"type": "function", "function": {"name": "f"}}]}, {"mirostat": 2}, {"prompt_logprobs": 0},
        {"stopping_criteria": max}, {"context_shift": True}, {"grp_attn_n": 2}, {"diffusion_steps": 0},
        {"choices": ["a"]}, {"diffusion_algorithm": "best"},
        {"diffusion_eps": 0.1, "diffusion_block_length": 4},
    ],
    ids=lambda options: next(iter(options)),
)  # fmt: skip
def test_options_are_refused_by_name(dream, options):
    with pytest.raises(puna.InputError, match=f"^{next(iter(options))} "):
        dream.chat([{"role": "user", "content": "a"}], **options)


def test_what_else_is_refused(dream, paths, tmp_path):
    plain = write_tiny_model(tmp_path / "plain.gguf")
    for refused in [
        dream.sequence,
        lambda: dream.score(PROMPT),
        lambda: puna.Model(paths["dream"], draft_model=plain),
        lambda: puna.Model(plain, draft_model=paths["dream"]),
    ]:
        with pytest.raises(puna.InputError, match="diffusion"):
            refused()
    with pytest.raises(puna.InputError, match="mask token"):
        dream.generate([5, MASK, 6])
    with puna.Model(plain) as model:
        with pytest.raises(puna.InputError, match="diffusion_steps applies only"):
            model.generate("a", diffusion_steps=8)
        with pytest.raises(puna.InputError, match="diffusion model"):
            next(model.stream("a").canvases())
    for metadata in ({}, {"tokenizer.ggml.mask_token_id": len(TOKENS)}):
        with pytest.raises(puna.ModelFileError, match="mask_token_id"):
            puna.Model(replace(TINY["llada"], metadata=metadata).write(tmp_path / "bad.gguf"))


def test_llama_cpp_knows_a_diffusion_model_and_says_that_it_has_no_logits_for_it(paths):
    llama = llama_cpp.Llama(str(paths["llada"]), verbose=False)
    assert llama_cpp.llama_model_is_diffusion(llama.model)
    with pytest.raises(UnsupportedError, match="diffusion"):
        llama_cpp.llama_decode(llama.ctx, llama_cpp.llama_batch_get_one((llama_cpp.llama_token * 1)(5), 1))
