import pickle
import shutil
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest

from puna.llama_cpp import LlamaDiskCache, LlamaRAMCache, LlamaState
from puna.llama_cpp.llama_speculative import LlamaPromptLookupDecoding
from tests.llama_cpp.llama.calls import BOS, text, write_endless_model

TEXT = [BOS, *range(40, 110)]


@pytest.fixture(params=["RAM", "disk"])
def make_cache(request, tmp_path):
    return lambda **size: (
        LlamaRAMCache(**size) if request.param == "RAM" else LlamaDiskCache(tmp_path, **size)
    )


def blank_state(size):
    return LlamaState(np.zeros(0, np.intc), np.zeros((0, 1), np.single), 0, bytes(size), size, size)


@pytest.mark.parametrize("logits_all", [False, True])
def test_a_state_goes_on_identically(load, logits_all):
    first, second = load(seed=3, logits_all=logits_all), load(logits_all=logits_all, n_ctx=1024)
    first.eval(TEXT)
    second.load_state(pickle.loads(pickle.dumps(first.save_state())))
    assert second.eval_logits == first.eval_logits
    assert second.sample(temp=3) == first.sample(temp=3)
    assert second.ctx.model.stats.steps == 0
    assert text(second([*TEXT, 7], temperature=3)) == text(first([*TEXT, 7], temperature=3))


def test_a_state_is_as_large_as_its_tokens(load):
    llama = load(n_ctx=65536, logits_all=True)
    empty = llama.save_state()
    llama.eval(TEXT)
    assert len(pickle.dumps(empty)) < 1000 < len(pickle.dumps(llama.save_state())) < 2000 * len(TEXT)
    llama.load_state(empty)
    assert llama.n_tokens == 0


def test_a_refused_state_changes_nothing(load, llama, tmp_path):
    other = load(write_endless_model(tmp_path / "other.gguf", seed=1))
    llama.eval(TEXT)
    state = llama.save_state()
    for bad, cause in [
        (other.save_state(), "another model"),
        (replace(state, llama_state=state.llama_state[:-1]), "bytes"),
        (replace(state, n_tokens=500), "damaged"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            llama.load_state(bad)
        assert list(llama.eval_tokens) == TEXT


def test_a_pickled_model_keeps_its_arguments(load):
    llama = load(n_ctx=256, chat_format="qwen", draft_model=LlamaPromptLookupDecoding(3), rope_freq_base=50)
    llama.set_seed(5)
    twin = pickle.loads(pickle.dumps(llama))
    assert (twin.n_ctx(), twin.chat_format, twin.draft_model.max_ngram_size) == (256, "qwen", 3)
    assert text(twin("the thing")) == text(llama("the thing"))
    with pytest.raises(ValueError, match="version 2"):
        twin.__setstate__(llama.__getstate__() | {"version": 2})


def test_version_1_still_opens(llama, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version-1"), tmp_path / "copy")
    from_pickle, from_disk = (
        pickle.loads((folder / "state.pickle").read_bytes()),
        LlamaDiskCache(folder)[[BOS]],
    )
    llama.eval(TEXT[:3])
    wanted = llama.eval_logits[-1]
    for state in (from_pickle, from_disk):
        llama.load_state(state)
        llama.n_tokens = 2
        llama.eval(TEXT[2:3])
        assert llama.eval_logits[-1] == wanted


def test_a_cache_serves_another_model_of_the_same_file(load, make_cache):
    first, second, cache = load(), load(), make_cache()
    first.set_cache(cache)
    second.set_cache(cache)
    assert text(first(TEXT, seed=1)) == text(second(TEXT, seed=1))
    assert second.ctx.model.stats.cached_tokens >= len(TEXT) - 1 and second.ctx.model.stats.steps <= 16
    assert text(second(TEXT, temperature=3)) != text(second(TEXT, temperature=3))


def test_a_cache_finds_the_longest_start_and_drops_the_least_used(make_cache):
    cache = make_cache(capacity_bytes=250_000)
    cache[[1, 2, 3]], cache[[1, 5]] = blank_state(100_001), blank_state(100_002)
    assert (cache[[1, 5, 9]].seed, cache[[1, 2]].seed) == (100_002, 100_001)
    cache[[7]] = blank_state(100_003)
    assert (cache[[1, 5]].seed, [7, 8] in cache, [2] in cache) == (100_001, True, False)
    assert 200_000 < cache.cache_size < 250_000
    with pytest.raises(KeyError):
        cache[[2]]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data[:9000] + b"?" + data[9001:], None]
)
def test_a_damaged_or_foreign_cache_is_a_miss(load, tmp_path, damage):
    writer, reader = load() if damage else load(write_endless_model(tmp_path / "o.gguf", seed=1)), load()
    writer.set_cache(cache := LlamaDiskCache(tmp_path / "cache"))
    writer(TEXT)
    [file] = (tmp_path / "cache").iterdir()
    file.write_bytes((damage or bytes)(file.read_bytes()))
    reader.set_cache(cache)
    assert text(reader(TEXT, seed=1)) == text(load()(TEXT, seed=1))


def test_a_state_loads_beside_an_unfinished_stream(llama):
    llama.eval(TEXT)
    state, wanted = llama.save_state(), text(llama("a", seed=1))
    start = text(next(stream := llama("a", seed=1, stream=True)))
    llama.load_state(state)
    assert llama.save_state().llama_state == state.llama_state
    assert start + "".join(map(text, stream)) == wanted
    assert list(llama.eval_tokens) == TEXT


def test_a_model_pickled_in_version_1_still_opens(path, monkeypatch):
    monkeypatch.chdir(Path(path).parent)
    llama = pickle.loads((Path(__file__).with_name("version-1") / "llama.pickle").read_bytes())
    assert (llama.n_ctx(), llama.chat_format, llama.draft_model.max_ngram_size) == (256, "qwen", 3)


def test_a_state_may_be_rebuilt_without_a_seed(llama):
    llama.eval(TEXT)
    *parts, _ = astuple(llama.save_state())
    llama.reset()
    llama.load_state(LlamaState(*parts))
    assert list(llama.eval_tokens) == TEXT
