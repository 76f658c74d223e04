"""Kept and edited histories, windows and guesses give the same results however scarce pages are."""

import random
from functools import partial
from itertools import count

import pytest

from puna.engine.errand import Errand
from puna.engine.windows import ContextShift, SelfExtend
from puna.graph.batch import PAGE_TOKENS
from puna.memory.history import History
from tests.engine.recorder import Continuation, Recorder, checksum, interrupt_at, started

CONTEXT = 4 * PAGE_TOKENS


class Guessing(Continuation):
    """Its first few guesses are right, unless a window slides among them."""

    def guess(self, most):
        seen, right = self.history.tokens.copy(), self.tokens[-1] % 5
        for index in range(min(most, 4, self.prompt_length + self.length - len(self.tokens) - 1)):
            seen.append(checksum(seen, self.history.positions(0, len(seen))) ^ (index >= right))
        return seen[len(self.history.tokens) :]


def play(seed, backend, kind):
    """Random work on a few histories, with replies left running in between. Gives all that came of it."""
    rng, (engine, stats) = random.Random(seed), started(backend)
    histories, replies = [History(kept=True) for _ in range(4)], {}
    results = []
    for _ in range(25):
        history = rng.choice(histories)
        if history in replies:
            engine.finish(replies.pop(history))
        tokens, action = history.tokens.copy(), rng.choice(["reply", "reply", "edit", "copy", "other"])
        if action == "edit":
            slots = sorted(rng.sample(range(len(tokens)), len(tokens) - min(rng.randrange(4), len(tokens))))
            cut, distance, old = (
                rng.randint(0, len(slots)),
                rng.randrange(9),
                history.positions(0, len(tokens)),
            )
            positions = [old[slot] + distance * (slot >= cut) for slot in slots]
            engine.run(Errand(history, tokens, lambda cache: cache.edit(history, slots, positions, [])))  # noqa: B023
            assert (history.tokens, history.positions(0, len(slots))) == (
                [tokens[n] for n in slots],
                positions,
            )
        elif action == "copy":
            histories.append(twin := History(kept=True))
            engine.run(Errand(history, tokens, lambda cache: cache.copy(history, twin)))  # noqa: B023
        else:
            prompt = [
                *tokens[: rng.choice([rng.randrange(90), 90])],
                *rng.randbytes(rng.randrange(not tokens, 30)),
            ] or [1]
            window = rng.choice(
                [None, ContextShift(CONTEXT, rng.randrange(40)), SelfExtend(2, rng.choice([8, 32]))]
            )
            length = rng.randint(1, 150 if isinstance(window, ContextShift) else CONTEXT - len(prompt))
            results.append(kind(prompt, length, history if action == "reply" else None, window))
            engine.submit(results[-1])
            if action == "reply":
                replies[history] = results[-1]
    for request in results:
        engine.finish(request)
    for history in histories:
        history.kept = False
    assert engine.occupancy()[0] == [0] * backend.page_count
    return [request.tokens for request in results], stats


def test_results_depend_on_no_eviction_batch_or_guess():
    preemptions = accepted = refused = 0
    for seed in range(25):
        wanted, _ = play(seed, Recorder(500, 500, 100), Continuation)
        got, stats = play(seed, Recorder(4 + seed % 4, [500, 7, 40][seed % 3], 10), Guessing)
        assert got == wanted
        preemptions, accepted = preemptions + stats.preemptions, accepted + stats.accepted_tokens
        refused += stats.drafted_tokens - stats.accepted_tokens
    assert min(preemptions, accepted, refused) > 20


@pytest.mark.parametrize("window", [ContextShift(40, 3), SelfExtend(2, 38)])
def test_an_interrupt_at_any_line_loses_no_edited_history(window):
    outcomes = set()
    for line in count(1):
        requests = [Continuation(bytes([n] * 37), 4, History(kept=True), window) for n in range(2)]
        engine, _ = started(Recorder(3, 100, 10), *requests)
        interrupted = interrupt_at(line, partial(engine.finish, requests[-1]))
        for request in requests:
            engine.finish(request)
        engine.run(again := Continuation([*requests[0].history.tokens[:20], 7], 1, requests[0].history))
        outcomes.add(tuple(bytes(each.tokens) for each in [*requests, again]))
        if not interrupted:
            break
    assert len(outcomes) == 1 and line > 200
