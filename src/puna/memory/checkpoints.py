"""The slots of recurrent state. A sequence works in one of its own, and leaves checkpoints in others.

A checkpoint lies at the end of a page, and is found by that page's digest. It costs no copy: a chunk's first
leg ends in it, and the next starts from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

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
    planned: tuple[int, int, bool] | None = (
        None  # A checkpoint's slot and tokens, and whether it should last.
    )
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
        known, source, legs = min(end, len(history.tokens)), held.now, []
        held.planned = self._plan(history, start, known)
        for target, stop in [
            held.planned[:2] if held.planned else (None, 0),
            (held.own, known),
            (held.trial, end),
        ]:
            if target is not None and stop > start:
                legs.append(Leg(stop - start, source, target))
                source, start = target, stop
        return chunk._replace(legs=legs)

    def standing(self, history: History, chunk: Chunk, right: int) -> int:
        held, legs, before = self._held[history], chunk.legs, self._held[history].now
        if legs[-1].target == held.trial and right < len(chunk.tokens):
            legs = legs[:-1]  # The guesses that were right will pass again, with the next token.
        if before is not None and before != held.own:
            self.pool.release([before])
        if legs[-1].target == held.trial:
            held.own, held.trial = held.trial, held.own
        held.now = legs[-1].target
        return sum(leg.tokens for leg in legs)

    def publish(self, history: History) -> None:
        held = self._held[history]
        spare, held.trial = [] if held.trial is None else [held.trial], None
        if held.planned:
            (slot, tokens, lasts), held.planned = held.planned, None
            if held.passing:
                self.pool.forget(held.passing)
            digest = history.table.digests[tokens // PAGE_TOKENS - 1]
            held.passing = None if lasts or self.pool.find(digest) is not None else digest
            self.pool.name(slot, digest)
            spare += [slot] * (slot != held.now)
        self.pool.release(spare)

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

    def _plan(self, history: History, start: int, end: int) -> tuple[int, int, bool] | None:
        """A checkpoint after `start` and up to `end`, if a page ends there and a slot is to be had."""
        anchor = (history.prompt_end - REWRITTEN_TOKENS) // PAGE_TOKENS * PAGE_TOKENS
        tokens = anchor if start < anchor <= end else end // PAGE_TOKENS * PAGE_TOKENS
        is_shared = history.edited_from is None or tokens <= history.edited_from
        if tokens <= start or not is_shared or (slot := self.pool.take()) is None:
            return None
        is_milestone = tokens < anchor and tokens // LASTING_EVERY > start // LASTING_EVERY
        return slot, tokens, tokens == anchor or is_milestone
