"""Each search against its plain definition, on small random vocabularies."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product

import pytest

from puna.errors import ModelFileError
from puna.tokenizers import merging
from puna.tokenizers.character_map import CharacterMap
from tests.tokenizers.samples import character_map, load, lossless_schemes, prefixed, random_text

WORDS = ["".join(letters) for size in range(2, 6) for letters in product("ab", repeat=size)]


def cases(model, count=150, **more):
    """The pieces that Puna finds, their text, and the scores and merges that it used. Scores tie often."""
    rng = random.Random(0)
    for _ in range(count):
        scores = {text: -float(rng.randint(1, 9)) for text in ["a", "b", *rng.sample(WORDS, 30)]}
        merges = [f"{text[:at]} {text[at:]}" for text in scores for at in range(1, len(text))]
        merges = rng.choices(merges, k=len(merges))
        keys = prefixed(model=model, tokens=list(scores), scores=list(scores.values()), merges=merges, **more)
        tokenizer, text = load(keys), "".join(rng.choices("ab", k=rng.randint(0, 14)))
        yield [tokenizer.decode([token]) for token in tokenizer.encode(text)], text, scores, merges


def merged(text, rank_of):
    parts = list(text)
    while ranked := [(rank, at) for at, pair in enumerate(pairwise(parts)) if (rank := rank_of(*pair))]:
        _, at = min(ranked)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts


def cuts(text, tokens):
    """Every way to cut a text into tokens."""
    if not text:
        return [[]]
    starts = [token for token in tokens if text.startswith(token)]
    return [[start, *rest] for start in starts for rest in cuts(text[len(start) :], tokens)]


@pytest.fixture(params=[0, 10**9], ids=["kernel", "python"])
def either_merger(request, monkeypatch):
    monkeypatch.setattr(merging, "SYMBOLS_BEFORE_KERNEL", request.param)


def test_sentencepiece_makes_the_best_scored_token_first(either_merger):
    for found, text, scores, _ in cases("llama", add_space_prefix=False):
        ranks = {token: -score for token, score in scores.items()}
        assert found == merged(text, lambda left, right, ranks=ranks: ranks.get(left + right))


@pytest.mark.parametrize("model", ["gpt2", "gemma4"])
def test_bpe_joins_the_first_listed_pair_first(model, either_merger):
    for found, text, _, merges in cases(model):
        ranks = {tuple(pair.split()): merges.index(pair) + 1 for pair in merges}
        assert found == merged(text, lambda *pair, ranks=ranks: ranks.get(pair))


@pytest.mark.parametrize(("model", "direction"), [("t5", -1), ("plamo2", 1)])
def test_the_best_path_wins_and_then_the_longer_token_at_one_end(model, direction):
    for found, text, scores, _ in cases(model):
        paths = [
            (sum(map(scores.get, cut)), list(map(len, cut[::direction])), cut) for cut in cuts(text, scores)
        ]
        assert found == max(paths)[-1]


def test_rwkv_takes_the_longest_token():
    for found, text, scores, _ in cases("rwkv"):
        assert found == max(cuts(text, scores), key=lambda cut: list(map(len, cut)))


@pytest.mark.parametrize("model", ["llama", "t5", "rwkv"])
def test_a_token_so_long_that_a_search_would_take_quadratic_time(model):
    tokenizer = load(prefixed(model=model, tokens=["a", "a" * 8192 + "b"]))
    with pytest.raises(ModelFileError, match="token 1 has over 8,192 characters"):
        tokenizer.encode("a" * 10_000)


@lossless_schemes
def test_threads_share_a_tokenizer(keys):
    rng = random.Random(1)
    texts = [random_text(rng, 300) for _ in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(load(keys()).encode, texts)) == list(map(load(keys()).encode, texts))


def test_the_longest_normalization_rule_wins():
    rules = CharacterMap(bytes(character_map({"e": "E", "e\u0301": "é", "\t": "", "½": "one half " * 9})))
    assert rules.apply("e\te\u0301e\u0302\0".encode()).decode() == "EéE\u0302\0"
    assert rules.apply("½½".encode()) == b"one half " * 18
    with pytest.raises(ModelFileError, match="over 256 bytes"):
        CharacterMap(bytes(character_map({"a": "b" * 257})))


def test_a_damaged_normalization_map_reads_only_its_own_bytes():
    rng, sound = random.Random(2), character_map({"a": "x", "ab": "yz", "b": "x"})
    filled = [at for at in range(4, len(sound) - 8) if sound[at - at % 4 :][:4] != [0, 0, 0, 128]]
    for _ in range(500):
        data = sound.copy()
        for at in rng.sample(filled, 3):
            data[at] = rng.randrange(256)
        assert set(CharacterMap(bytes(data)).apply(b"abbaab" * 5)) <= set(b"abxyz")
