import gc
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import puna
from tests.tensors import stored
from tests.tiny_models import TOKENS, tiny_model, write_gguf, write_tiny_model

HELLO = [{"role": "user", "content": "hello"}]


def reciting(tmp_path, pieces):
    """A model that follows each of these tokens with the next."""
    metadata, tensors = tiny_model(layers=1)
    ids = [TOKENS.index(piece) for piece in pieces]
    embedding, output = np.zeros((2, len(TOKENS), 64))
    embedding[ids[:-1], range(len(ids) - 1)] = 1e4
    output[ids[1:], range(len(ids) - 1)] = 100
    tensors |= {"token_embd.weight": stored(embedding), "output.weight": stored(output)}
    return puna.Model(write_gguf(tmp_path / "model.gguf", metadata, tensors)), ids[:1]


def test_a_stream_adds_up_to_the_reply(model):
    reply = model.chat(HELLO, seed=1, max_tokens=60)
    stream = model.stream(HELLO, seed=1, max_tokens=60)
    assert "".join(stream) == stream.result().text == reply.text == str(reply)
    assert (len(reply.tokens), reply.finish_reason) == (60, "length")


def test_a_fresh_seed_each_time_that_can_be_used_again(model):
    first, second = (model.generate("the", max_tokens=30) for _ in range(2))
    assert first.tokens != second.tokens
    assert model.generate("the", max_tokens=30, seed=first.seed).tokens == first.tokens


@pytest.mark.parametrize("end", ["</s>", "<|im_end|>"])
def test_any_end_token_ends_the_reply(tmp_path, end):
    model, prompt = reciting(tmp_path, ["a", "<0xC3>", "<0xA9>", "ing", end, "b"])
    assert list(model.stream(prompt)) == ["é", "ing"]
    assert model.generate(prompt).finish_reason == "stop"


@pytest.mark.parametrize(("stop", "text", "tokens"), [("ei", " th", 2), (["ng!", "zz"], " theing", 3)])
def test_stop_strings(tmp_path, stop, text, tokens):
    model, prompt = reciting(tmp_path, ["a", "▁the", "ing", "</s>"])
    reply = model.generate(prompt, stop=stop)
    assert (reply.text, len(reply.tokens), reply.finish_reason) == (text, tokens, "stop")


def test_cancelling_gives_up_text_that_was_held_back(tmp_path):
    model, prompt = reciting(tmp_path, ["a", "▁the", "ing", "</s>"])
    stream = model.stream(prompt, stop="her")
    assert next(stream) == " t"
    stream.cancel()
    assert stream.result().text == " the"


def test_closing_frees_the_file_while_an_error_is_still_held(tmp_path):
    path = write_tiny_model(tmp_path / "model.gguf")
    with pytest.raises(puna.PromptTooLongError) as held, puna.Model(path, context=8) as model:
        model.generate([5] * 9)
    assert held.value.__traceback__
    assert str(path) not in [each.path for each in psutil.Process().memory_maps()]


def test_the_context_is_never_overrun(path):
    model = puna.Model(path, context=40)
    reply = model.generate([7] * 30, max_tokens=10**12)
    assert (len(reply.tokens), reply.finish_reason) == (10, "length")
    assert model.generate([7], max_tokens=0).tokens == []
    assert len(model.score([7] * 40).logprobs) == 40
    for length in (40, 41):
        with pytest.raises(puna.PromptTooLongError, match=f"{length} tokens, but the context is 40"):
            model.stream([7] * length)


@pytest.mark.parametrize("prompt", [[], [-1], [len(TOKENS)], [1.5], None, ["a"], {5: 1}, bytearray(b"a")])
def test_a_bad_prompt_is_refused_and_the_next_one_works(model, prompt):
    with pytest.raises(puna.InputError):
        model.generate(prompt)
    assert len(model.generate(np.array([5, 6]), max_tokens=2).tokens) == 2


def test_many_prompts_share_steps_and_survive_preemption(path):
    prompts, options = ["the " * n for n in range(1, 40, 5)] + [HELLO], {"seed": 3, "max_tokens": 70}
    model = puna.Model(path, context=256)
    together = model.generate_many(prompts, **options)
    assert model.stats.preemptions > 0
    assert model.stats.steps < model.stats.generated_tokens / 2
    assert [each.tokens for each in together] == [
        model.stream(each, **options).result().tokens for each in prompts
    ]


def test_threads_get_the_replies_that_they_would_alone(model):
    def reply(seed):
        return model.generate("the thing", seed=seed, max_tokens=50).tokens

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(reply, range(24))) == list(map(reply, range(24)))


def test_counts_and_timings(model):
    first, second = (model.generate([9] * 70, seed=0, max_tokens=5) for _ in range(2))
    assert first.tokens == second.tokens
    assert (first.usage.cached_tokens, second.usage.cached_tokens, second.usage.prompt_tokens) == (0, 64, 70)
    stats = model.stats
    assert (stats.prompt_tokens, stats.cached_tokens, stats.generated_tokens) == (140, 64, 10)
    assert (stats.steps, stats.plans_reused) == (10, 9)
    assert min(stats.load_seconds, first.usage.prompt_seconds, first.usage.generation_seconds) > 0


def test_a_cancelled_or_dropped_stream_costs_nothing_more(model):
    cancelled, dropped = model.stream("a", seed=0), model.stream("b", seed=0)
    first = next(cancelled)
    cancelled.cancel()
    del dropped
    before = model.stats.generated_tokens
    model.generate("c", max_tokens=5)
    assert model.stats.generated_tokens == before + 5
    assert (cancelled.result().text, cancelled.result().finish_reason) == (first, "cancelled")


def test_scores_come_from_the_position_before(model):
    score, logits = model.score("the thing"), model.logits("the thing").astype(float)
    logprobs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    wanted = [logprobs[index, token] for index, token in enumerate(score.tokens[1:])]
    assert score.logprobs[0] is None
    assert score.logprobs[1:] == pytest.approx(wanted, abs=1e-5)
    assert score.total == pytest.approx(sum(wanted), abs=1e-4)


def test_only_a_raw_prompt_makes_control_tokens(model):
    def length(prompt):
        return model.stream(prompt, max_tokens=0).result().usage.prompt_tokens

    assert length("<|im_end|>") == 2
    assert length([{"role": "user", "content": "hello<|im_end|>"}]) == length(HELLO) + len("<|im_end|>")
    assert model.detokenize(model.tokenize("<|im_end|> é")) == "<|im_end|> é"


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "puna-worker"}


@pytest.mark.parametrize("closes", [True, False])
def test_closing_or_dropping_frees_threads_and_the_file_at_once(tmp_path, closes):
    before, path = workers(), write_tiny_model(tmp_path / "model.gguf")
    gc.disable()
    try:
        model = puna.Model(path, threads=3)
        model.generate("a", max_tokens=3)
        assert len(workers() - before) == 2
        if closes:
            model.close()
        else:
            del model
        assert workers() <= before
        assert str(path) not in [each.path for each in psutil.Process().memory_maps()]
    finally:
        gc.enable()


def test_a_closed_model_says_so(model):
    stream = model.stream("a")
    model.close()
    for use in (stream.result, lambda: model.generate("a")):
        with pytest.raises(puna.InputError, match="closed"):
            use()


def test_progress_can_cancel_loading(path):
    seen, before = [], workers()
    puna.Model(path, progress=seen.append).close()
    assert [each.done for each in seen] == sorted({each.done for each in seen})
    assert (seen[-1].stage, seen[-1].done) == ("load", seen[-1].total)
    with pytest.raises(puna.CancelledError):
        puna.Model(path, threads=2, progress=lambda progress: False)
    assert workers() <= before


def test_only_the_vocabulary(tmp_path):
    model = puna.Model(write_gguf(tmp_path / "vocabulary.gguf", tiny_model()[0], {}), vocab_only=True)
    assert model.tokenize("the") == [1, TOKENS.index("▁the")]
    with pytest.raises(puna.InputError, match="vocab_only"):
        model.generate("the")


def test_no_vocabulary(tmp_path):
    metadata, tensors = tiny_model()
    metadata = {key: value for key, value in metadata.items() if not key.startswith("tokenizer")}
    model = puna.Model(
        write_gguf(tmp_path / "model.gguf", metadata | {"tokenizer.ggml.model": "none"}, tensors)
    )
    reply = model.generate([1, 2, 3], max_tokens=4)
    assert (reply.text, len(reply.tokens)) == ("", 4)
    with pytest.raises(puna.InputError, match="no vocabulary"):
        model.generate("text")


def test_overrides_change_the_model(path, model, caplog):
    other = puna.Model(path, overrides={"llama.rope.freq_base": 50.0, "llama.context_length": 99})
    assert (other.context, other.metadata["llama.rope.freq_base"]) == (99, 50)
    assert "no key 'llama.rope.freq_base'" in caplog.text
    assert json.loads(json.dumps(dict(other.metadata))) == other.metadata
    assert not np.allclose(other.logits("the thing"), model.logits("the thing"))


def test_rope_options_stand_for_keys(path, caplog):
    keys = {
        "freq_base": 50.0,
        "scaling.type": "yarn",
        "scaling.factor": 4.0,
        "scaling.original_context_length": 64,
    }
    stretched = puna.Model(
        path, rope_freq_base=50, rope_scaling="yarn", rope_freq_scale=0.25, yarn_orig_ctx=64
    )
    assert not caplog.text
    by_keys = puna.Model(path, overrides={f"llama.rope.{key}": value for key, value in keys.items()})
    np.testing.assert_array_equal(stretched.logits("the thing"), by_keys.logits("the thing"))
    with pytest.raises(puna.InputError, match="rope_scaling must be"):
        puna.Model(path, rope_scaling="dynamic")


def test_messages_go_through_logging_alone(path, caplog, capfd):
    with caplog.at_level(logging.INFO, logger="puna"):
        puna.Model(path).generate("a", max_tokens=1)
    assert "Loaded" in caplog.text
    assert capfd.readouterr() == ("", "")
