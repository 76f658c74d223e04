"""Windows and recurrent states, on back ends whose logits are a checksum of what those hold."""

import random
import zlib
from functools import partial
from itertools import count

import numpy as np
import pytest

from puna.engine.cache import Cache
from puna.engine.errand import Errand
from puna.engine.windows import ContextShift
from puna.graph.batch import PAGE_TOKENS, Windows
from puna.memory.history import History
from tests.engine.recorder import Continuation, Recorder, interrupt_at, started

WINDOW = 45


def pairs(tokens, positions):
    return bytes(each % 256 for pair in zip(tokens, positions, strict=True) for each in pair)


class Windowed(Recorder):
    def __init__(self, page_count, max_tokens, tail_count):
        super().__init__(page_count, max_tokens, 100)
        self.inner, self.inner.record_bytes = Recorder(tail_count, max_tokens, 100), 2
        self.windows = Windows(WINDOW, tail_count, self.inner)

    @staticmethod
    def expected(data):
        return zlib.crc32(data[-2 * WINDOW :])

    def run(self, batch):
        whole = iter(super().run(batch))
        self.inner.run([chunk._replace(pages=chunk.window_pages, outputs=0) for chunk in batch])
        return [
            (next(whole), self.expected(self.inner.pages[chunk.window_pages].reshape(-1, 2)[:end].tobytes()))
            for chunk in batch
            for end in range(chunk.first_slot + 1, chunk.first_slot + len(chunk.tokens) + 1)[
                len(chunk.tokens) - chunk.outputs :
            ]
        ]


class States:
    record_bytes = 4

    def __init__(self, count):
        self.count, self.slots = count, np.zeros((count, 1), np.uint32)

    def read(self, slot):
        return self.slots[slot : slot + 1].view(np.uint8).copy()

    def write(self, slot, record):
        self.slots[slot] = record.view(np.uint32)


class Recurrent(Recorder):
    expected = staticmethod(zlib.crc32)

    def __init__(self, page_count, max_tokens, tail_count):
        super().__init__(page_count, max_tokens, 100)
        self.states = States(tail_count)

    def run(self, batch):
        results, slots = [], self.states.slots
        for chunk in batch:
            tokens, seen = zip(chunk.tokens, chunk.positions, strict=True), []
            for length, source, target in chunk.legs:
                state = 0 if source is None else int(slots[source, 0])
                for _ in range(length):
                    token, position = next(tokens)
                    seen.append(state := zlib.crc32(pairs([token], [position]), state))
                slots[target] = state
            assert len(seen) == len(chunk.tokens)
            results += seen[len(seen) - chunk.outputs :]
        return list(zip(super().run(batch), results, strict=True))


class Guessing(Continuation):
    """Its guesses are right for a while, since it can work out the checksums itself."""

    def __init__(self, backend, prompt, length, history=None, rng=None):
        super().__init__(prompt, length, history)
        self._backend, self._rng = backend, rng

    def guess(self, most):
        tokens, most = self.tokens.copy(), min(most, self.prompt_length + self.length - len(self.tokens) - 1)
        for _ in range(min(self._rng.randrange(6), most) if self._rng else 0):
            data = pairs(tokens, self.history.positions(0, len(tokens)))
            tokens.append(zlib.crc32(data) % 256 if self._rng.random() < 0.8 else 0)
        return tokens[len(self.tokens) :]

    def receive(self, logits):
        assert logits[1] == self._backend.expected(
            pairs(self.tokens, self.history.positions(0, len(self.tokens)))
        )
        super().receive(logits[0])


def returns_everything(engine):
    engine.scheduler.retire()
    cache = engine.scheduler.cache
    return cache.pool.available == cache.pool.count and cache.tails.pool.available == cache.tails.pool.count


@pytest.mark.parametrize("kind", [Windowed, Recurrent])
def test_random_traffic_is_computed_rightly_and_returns_every_page_and_slot(kind):
    preemptions = cached = accepted = 0
    for seed in range(60):
        rng = random.Random(seed)
        backend = kind(
            rng.randint(8, 20), rng.choice([1, 7, 64]), rng.choice([6, 9, 30]) - 4 * (kind is Recurrent)
        )
        (engine, stats), stems, requests = started(backend), [rng.randbytes(150) for _ in range(2)], []
        for _ in range(8):
            prompt = rng.choice(stems)[: rng.randrange(150)] + rng.randbytes(rng.randint(1, 20))
            requests.append(Guessing(backend, prompt, rng.randint(1, 70), rng=rng))
            engine.submit(requests[-1])
            patience = rng.choice([0.003, 0.1])
            engine.run_until(lambda: requests[-1].done or rng.random() < patience)  # noqa: B023
            if rng.random() < 0.2:
                rng.choice(requests).done = True
        engine.run_until(lambda: all(each.done for each in requests))  # noqa: B023
        engine.run(Guessing(backend, b"x", 1))
        assert returns_everything(engine)
        preemptions, cached, accepted = (
            preemptions + stats.preemptions,
            cached + stats.cached_tokens,
            accepted + stats.accepted_tokens,
        )
    assert (preemptions > 5, cached > 1000, accepted > 500) == (True,) * 3


@pytest.mark.parametrize("kind", [Windowed, Recurrent])
def test_kept_histories_survive_edits_copies_and_evictions(kind):
    for seed in range(40):
        rng = random.Random(seed)
        backend, histories = kind(rng.randint(9, 30), 64, rng.choice([6, 30])), [History(kept=True)]
        engine, _ = started(backend)
        for _ in range(15):
            history, action = rng.choice(histories), rng.choice(["reply", "reply", "edit", "copy"])
            tokens = history.tokens.copy()
            if action == "reply":
                prompt = tokens[: rng.choice([150, rng.randrange(150)])] + list(
                    rng.randbytes(rng.randint(1, 60))
                )
                engine.run(Guessing(backend, prompt, rng.randint(1, 40), history, rng))
            elif action == "copy":
                histories.append(History(kept=True))
                engine.run(Errand(history, tokens, partial(Cache.copy, history=history, twin=histories[-1])))
            else:
                first, shift, positions = (
                    rng.randint(0, len(tokens)),
                    rng.randrange(2),
                    history.positions(0, len(tokens)),
                )
                slots = [slot for slot in range(len(tokens)) if not first <= slot < first + 9]
                moved = [positions[slot] + shift for slot in slots]
                engine.run(
                    Errand(
                        history,
                        tokens,
                        partial(Cache.edit, history=history, slots=slots, positions=moved, later=[]),
                    )
                )
                assert (history.tokens, history.positions(0, len(slots))) == (
                    [tokens[slot] for slot in slots],
                    moved,
                )
        for history in histories:
            history.kept = False
        assert returns_everything(engine)


@pytest.mark.parametrize("kind", [Windowed, Recurrent])
def test_a_second_turn_reads_little_again_even_if_the_reply_was_rewritten(kind):
    backend = kind(60, 100, 40 if kind is Windowed else 4)
    engine, _ = started(
        backend, first := Guessing(backend, random.Random(0).randbytes(9 * PAGE_TOKENS + 2), 400)
    )
    engine.finish(first)
    for kept in (first.prompt_length - 4, len(first.tokens)):
        engine.run(second := Guessing(backend, [*first.tokens[:kept], 1, 2, 3], 1))
        assert second.cached > kept - 2 * PAGE_TOKENS


def test_a_window_holds_only_its_own_pages():
    backend = Windowed(60, 64, 30)
    engine, _ = started(backend, reply := Guessing(backend, bytes(900), 200))
    engine.run_until(lambda: len(reply.tokens) == 1000)
    pool = engine.scheduler.cache.tails.pool
    assert pool.count - pool.available <= WINDOW // PAGE_TOKENS + 2


@pytest.mark.parametrize("kind", [Windowed, Recurrent])
def test_an_interrupt_in_the_bookkeeping_loses_nothing(kind):
    for line in count(1, 3):
        backend = kind(4, 100, 4)
        requests = [Guessing(backend, bytes([n] * 30), 4, History(kept=n == 0)) for n in range(3)]
        engine, _ = started(backend, *requests)
        interrupted = interrupt_at(line, partial(engine.finish, requests[-1]))
        for request in requests:
            engine.finish(request)
        engine.run(Guessing(backend, requests[0].tokens[:33], 2, requests[0].history))
        assert [len(each.tokens) for each in requests] == [34] * 3
        if not interrupted:
            break


def test_a_reply_made_of_right_guesses_leaves_checkpoints():
    backend, always = Recurrent(60, 100, 6), random.Random(0)
    always.random, always.randrange = lambda: 0, lambda _: 5
    engine, _ = started(backend)
    engine.run(first := Guessing(backend, bytes(43), 300, rng=always))
    engine.run(second := Guessing(backend, [*first.tokens, 1], 1))
    assert second.cached == len(first.tokens) // PAGE_TOKENS * PAGE_TOKENS


def test_a_start_that_two_prompts_have_shared_serves_the_third():
    backend, rng = Recurrent(60, 500, 8), random.Random(0)
    (engine, _), start = started(backend), rng.randbytes(5 * PAGE_TOKENS + 3)
    for _ in range(3):
        engine.run(request := Guessing(backend, start + rng.randbytes(90), 1))
    assert request.cached == 5 * PAGE_TOKENS


def test_a_copy_offers_others_no_page_that_it_has_only_in_part():
    backend, rng = Windowed(60, 64, 7), random.Random(0)
    (engine, _), text = started(backend), list(rng.randbytes(100))
    history, twin = History(kept=True), History(kept=True)
    engine.run(Errand(history, text, partial(Cache.copy, history=history, twin=twin)))
    history.kept = False
    engine.run(Guessing(backend, rng.randbytes(400), 1))  # It takes the pages that the original had.
    engine.run(Guessing(backend, [*text, 1], 1, twin))
    engine.run(Guessing(backend, text[:97], 1))


@pytest.mark.parametrize("kind", [Windowed, Recurrent])
def test_a_shifted_reply_that_was_preempted_still_computes_its_last_token(kind):
    backend = kind(20, 64, 20)
    reply = Continuation(random.Random(0).randbytes(90), 60, window=ContextShift(100, 0))
    reply.receive = lambda logits: reply.tokens.append(logits[0])
    engine, _ = started(backend, reply)
    engine.run_until(lambda: len(reply.tokens) > 100 and len(reply.history.tokens) == 2 * PAGE_TOKENS)
    engine.scheduler.start_over()
    engine.scheduler.requests.remove(reply)
    # Another has the same tokens, and so fills the page that ends with the one whose logits are wanted.
    engine.run(Guessing(backend, [*reply.history.tokens, *bytes(9)], 1))
    engine.submit(reply)
    assert engine.scheduler.schedule()[reply].outputs == 1
