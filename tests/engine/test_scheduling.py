"""Requests of every kind, under a shortage of pages and under interrupts."""

import random
from functools import partial
from itertools import count
from unittest.mock import Mock

import pytest

from puna import InputError
from puna.engine import sharing
from puna.graph.batch import PAGE_TOKENS
from tests.engine.recorder import Continuation, Recorder, interrupt_at, started


def test_random_traffic_is_computed_rightly_and_returns_every_page():
    preemptions = cached = 0
    for seed in range(60):
        rng = random.Random(seed)
        backend = Recorder(rng.randint(6, 14), rng.choice([1, 7, 64, 500]), rng.choice([1, 3, 100]))
        (engine, stats), stems, requests = started(backend), [rng.randbytes(100) for _ in range(2)], []
        for _ in range(12):
            prompt = rng.choice(stems)[: rng.randrange(100)] + rng.randbytes(rng.randint(1, 20))
            requests.append(Continuation(prompt, rng.randint(1, 70)))
            engine.submit(requests[-1])
            engine.run_until(lambda: requests[-1].done or rng.random() < 0.1)  # noqa: B023
            if rng.random() < 0.2:
                rng.choice(requests).done = True
        engine.submit(last := Continuation(b"x" * (backend.page_count * PAGE_TOKENS - 1), 1))
        engine.run_until(lambda: all(each.done for each in [*requests, last]))  # noqa: B023
        assert engine.scheduler.cache.pool.available == backend.page_count
        preemptions, cached = preemptions + stats.preemptions, cached + stats.cached_tokens
    assert preemptions > 20
    assert cached > 1000


def test_a_long_prompt_is_chunked_beside_a_reply_in_progress():
    backend, reply, prompt = Recorder(20, 100, 10), Continuation(b"ab", 50), Continuation(bytes(250), 1)
    engine, _ = started(backend, reply)
    engine.run_until(lambda: len(reply.tokens) == 3)
    engine.submit(prompt)
    engine.run_until(lambda: prompt.done)
    assert backend.batches == [[2], [1, 99], [1, 99], [1, 52]]


def test_a_prompt_comes_in_small_chunks_while_a_reply_is_being_read(monkeypatch):
    monkeypatch.setattr(sharing, "LONGEST_PAUSE_SECONDS", 0)
    backend, reply, prompt = Recorder(20, 100, 10), Continuation(b"ab", 4), Continuation(bytes(250), 1)
    engine, _ = started(backend, reply)
    reply.watched = True
    engine.run_until(lambda: len(reply.tokens) == 3)
    engine.run(prompt)
    assert backend.batches == [[2], [1, 32], [1, 32], [1, 32], [100], [54]]


def test_the_pace_follows_the_machine():
    pace = sharing.Pace()
    pace.learn(500, 0.5)
    pace.learn(1, 9.0)
    assert pace.tokens == 250


def test_a_short_prompt_does_not_wait_for_long_ones():
    backend = Recorder(40, 100, 10)
    engine, _ = started(backend, Continuation(b"a" * 400, 1), Continuation(b"b" * 400, 1))
    engine.run(Continuation(b"c" * 20, 1))
    assert backend.batches == [[50, 20, 30]]


def test_equal_prompts_that_come_together_are_computed_once():
    twins = [Continuation(b"a" * 70, 3) for _ in range(4)]
    backend, other = Recorder(40, 500, 10), Continuation(b"b" * 9, 3)
    engine, _ = started(backend, *twins, other)
    engine.finish(twins[-1])
    assert backend.batches[:2] == [[70, 9], [1, 1, 6, 6, 6]]


def test_a_page_is_reused_only_after_the_same_prefix():
    a, b, c = (bytes([byte] * PAGE_TOKENS) for byte in b"abc")
    engine, _ = started(Recorder(20, 500, 10))
    for prompt, cached in [
        (a + b + c, 0),
        (a + b + c, 64),
        (a + b + c + b"!", 96),
        (c + b + c, 0),
        (a + c + c, 32),
    ]:
        engine.submit(request := Continuation(prompt, 1))
        engine.run_until(lambda request=request: request.done)
        assert request.cached == cached


def test_requests_survive_an_interrupted_step(monkeypatch):
    backend, requests = Recorder(20, 16, 10), [Continuation(bytes([n] * 40), 30) for n in range(3)]
    engine, stats = started(backend, *requests)
    engine.run_until(lambda: stats.steps == 7)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(backend, "run", Mock(side_effect=KeyboardInterrupt))
        engine.run_until(lambda: False)
    engine.run_until(lambda: all(each.done for each in requests))
    assert [len(each.tokens) for each in requests] == [70] * 3


def test_an_interrupt_at_any_line_of_the_bookkeeping_loses_nothing():
    for line in count(1):
        requests = [Continuation(bytes([n] * 30), 6) for n in range(3)]
        engine, stats = started(Recorder(3, 100, 10), *requests)
        interrupted = interrupt_at(line, partial(engine.finish, requests[-1]))
        for request in requests:
            engine.finish(request)
        engine.submit(whole := Continuation(bytes(95), 1))
        engine.finish(whole)
        assert [len(each.tokens) for each in requests] == [36] * 3
        if not interrupted:
            break
    assert stats.preemptions > 0


def test_closing_from_inside_a_step_waits_for_its_end():
    backend = Recorder(3, 100, 10)
    engine, _ = started(backend, request := Continuation(b"a", 9))
    backend.close, run = Mock(), backend.run

    def handle_signal(batch):
        engine.close()
        backend.close.assert_not_called()
        with pytest.raises(InputError, match="signal handler"):
            engine.finish(request)
        return run(batch)

    backend.run = handle_signal
    with pytest.raises(InputError, match="closed"):
        engine.finish(request)
    backend.close.assert_called_once()
