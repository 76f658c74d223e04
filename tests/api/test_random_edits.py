"""Random work on sequences gives the same states among other threads, in a small cache, as it does alone."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import puna
from tests.tiny_models import write_tiny_model

CONTEXT = 128
WINDOWS = [{}, {}, {"context_shift": True, "n_keep": 3}, {"grp_attn_n": 2, "grp_attn_w": 24}]


def pairs(sequence):
    return list(zip(sequence.tokens, sequence.positions, strict=True))


def followed(held, tokens):
    return held + [(token, at) for at, token in enumerate(tokens, held[-1][1] + 1 if held else 0)]


def act(model, sequence, rng, options):
    """Do one thing to the sequence, and give the tokens and positions that it should then have."""
    held, action = pairs(sequence), rng.choice(["extend", "remove", "shift", "divide", "reply", "reply"])
    start, end = sorted(rng.randint(0, len(held)) for _ in range(2))
    more, by = [rng.randrange(5, 9) for _ in range(rng.randint(1, 50))], rng.randint(1, 5)
    if action == "extend":
        sequence.extend(more := more[: CONTEXT - len(held)])
        return followed(held, more)
    if action == "remove":
        sequence.remove(start, end)
        return held[:start] + held[end:]
    if action in ("shift", "divide"):
        getattr(sequence, action)(by, start, end)
        moved = [(token, at + by if action == "shift" else at // by) for token, at in held[start:end]]
        return held[:start] + moved + held[end:]
    prompt, window = [*sequence.tokens[: min(end, 70)], *more], rng.choice(WINDOWS)
    reply = model.generate(prompt, sequence=sequence, seed=by, max_tokens=6 * by, **window, **options)
    assert "context_shift" in window or sequence.tokens == prompt + reply.tokens
    return pairs(sequence)


def play(model, seed, **options):
    rng, sequences, states = random.Random(seed), [model.sequence() for _ in range(3)], []
    for _ in range(40):
        first, second = rng.sample(range(3), 2)
        sequence, chance = sequences[first], rng.random()
        if chance < 0.15:
            sequences[second] = sequence.copy()
        elif chance < 0.25:
            states.append(sequence.to_bytes())
            sequences[second].load(states[-1])
        else:
            wanted = act(model, sequence, rng, options)
            assert pairs(sequence) == wanted
    return states + [each.to_bytes() for each in sequences]


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_states_depend_on_no_thread_eviction_or_guess(tmp_path, cache_type):
    path, seeds = write_tiny_model(tmp_path / "m.gguf", width=128), range(4)
    options = {"context": CONTEXT, "threads": 1, "cache_type_k": cache_type, "cache_type_v": cache_type}
    with puna.Model(path, cache_size=4096, **options) as model:
        wanted = [play(model, seed, draft_max=0) for seed in seeds]
    with puna.Model(path, draft_model=path, batch_size=24, **options) as model, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda seed: play(model, seed, draft_p_min=0), seeds)) == wanted
        assert model.cache.used == 0 < model.stats.accepted_tokens
