"""The slots of recurrent state. A sequence works in one of its own, and leaves checkpoints in others.

A checkpoint lies at the end of a page, and is found by that page's digest. It costs no copy: one leg of a
chunk ends in it, and the next starts from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from puna.graph.batch import PAGE_TOKENS, Chunk, Leg, Records, StateAccess
from puna.memory.history import History
from puna.memory.pages import PagePool
from puna.memory.tails import Tails

# A template may write the end of a prompt differently once the reply follows it, so go back before that.
REWRITTEN_TOKENS = 8
LASTING_EVERY = 512  # In a prompt. Another may share only its start.


@dataclass
class _Held:
    now: int | None  # The slot with the state after the stored tokens: its own, or a checkpoint.
    own: int | None = None
    trial: int | None = None  # For the state after guesses.
    planned: dict[int, int] = field(default_factory=dict)  # This step's checkpoints: slots by token count.
    known: int = 0  # How many of this step's tokens are no guesses.
    passing: bytes | None = None  # The digest of a checkpoint that its next one replaces.


class StateTails(Tails):
    exist = True

    def __init__(self, states: StateAccess) -> None:
        self.pool, self._states = PagePool(states.count), states
        self._held: dict[History, _Held] = {}

    def resumable(self, digests: Sequence[bytes]) -> int:
        return max(
            (count for count, each in enumerate(digests, 1) if self.pool.find(each) is not None), default=0
        )

    def resume(self, history: History) -> None:
        if history.stored and (slot := self.pool.find(history.table.digests[-1])) is not None:
            self.pool.hold([slot])
            self._held[history] = _Held(slot)

    def grow(self, history: History, guesses: int = 0) -> bool:
        held = self._held.setdefault(history, _Held(None))
        # The other half is for checkpoints.
        if (
            held.own is None
            and sum(each.own is not None for each in self._held.values()) < self.pool.count // 2
        ):
            held.own = self.pool.take()
        if guesses and held.trial is None:
            held.trial = self.pool.take()
        return held.own is not None and not (guesses and held.trial is None)

    def place(self, history: History, chunk: Chunk) -> Chunk:
        held, start, end = self._held[history], chunk.first_slot, chunk.first_slot + len(chunk.tokens)
        for stop in _stops(history, start, end):
            if (slot := self.pool.take()) is not None:
                held.planned[stop] = slot
        held.known = min(end, len(history.tokens)) - start
        targets, source, legs = {end: held.trial, start + held.known: held.own}, held.now, []
        for stop, target in sorted((targets | held.planned).items()):
            assert target is not None
            legs.append(Leg(stop - start, source, target))
            source, start = target, stop
        return chunk._replace(legs=legs)

    def standing(self, history: History, chunk: Chunk, right: int) -> int:
        """Right guesses in a leg that also has a wrong one will pass again, with the next token."""
        held, count = self._held[history], 0
        if held.now is not None and held.now != held.own:
            self.pool.release([held.now])
        for leg in chunk.legs:
            if count + leg.tokens > max(right, held.known):
                break
            held.now, count = leg.target, count + leg.tokens
        if held.now == held.trial:
            held.own, held.trial = held.trial, held.own
        return count

    def publish(self, history: History) -> None:
        held = self._held[history]
        for stop, slot in sorted(held.planned.items()):
            if stop <= history.stored:
                if held.passing:
                    self.pool.forget(held.passing)
                digest = history.table.digests[stop // PAGE_TOKENS - 1]
                lasts = _lasts(history, stop) or self.pool.find(digest) is not None
                held.passing = None if lasts else digest
                self.pool.name(slot, digest)
        taken, held.planned, held.trial = [held.trial, *held.planned.values()], {}, None
        self.pool.release([slot for slot in taken if slot is not None and slot != held.now])

    def release(self, history: History) -> None:
        if held := self._held.pop(history, None):
            self.pool.release([slot for slot in {held.now, held.own, held.trial} if slot is not None])

    def size(self, stored: int) -> int:
        return self._states.record_bytes if stored else 0

    def read(self, history: History) -> Records | None:
        now = self._held[history].now if history.stored else None
        return None if now is None else self._states.read(now)

    def write(self, history: History, records: Records) -> None:
        held = self._held[history]
        assert held.own is not None
        self._states.write(held.own, records.reshape(1, -1))
        held.now = held.own


def _stops(history: History, start: int, end: int) -> list[int]:
    """The ends of pages, after `start` and up to `end`, that deserve a checkpoint. The best come first."""
    last = (
        (end if history.edited_from is None else min(end, history.edited_from)) // PAGE_TOKENS * PAGE_TOKENS
    )
    stops = [stop for stop in range(last, start, -PAGE_TOKENS) if _lasts(history, stop)]
    return stops or [last] * (last > start)


def _lasts(history: History, stop: int) -> bool:
    """Any other checkpoint gives way to its sequence's next one."""
    anchor = (history.prompt_end - REWRITTEN_TOKENS) // PAGE_TOKENS * PAGE_TOKENS
    return stop in (anchor, history.fork) or (stop < anchor and stop % LASTING_EVERY == 0)
