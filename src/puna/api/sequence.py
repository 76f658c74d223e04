"""A run of tokens that a program keeps in the cache, and edits there."""

import os
import shutil
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from puna.engine.cache import Cache
from puna.engine.errand import Errand
from puna.engine.request import Request
from puna.errors import InputError, StateError
from puna.formats.state import HEADER, State, parse_state, place_for_state, state_size
from puna.memory.history import History
from puna.options import LONGEST_CONTEXT
from puna.paths import written_whole

if TYPE_CHECKING:
    from puna.api.model import Model

LAST_POSITION = 2**30


class Sequence:
    """Tokens with their keys and values. `start` and `end` count tokens, as in a slice, and not positions."""

    _user: Callable[[], Request | None]  # The last request to run on it, for as long as that lives.

    def __init__(self, model: "Model", scales: tuple[float, ...] = ()) -> None:
        self._model, self._scales = model, scales
        self._release: Callable[[], object] = lambda: None
        self._adopt(History())

    def __len__(self) -> int:
        return len(self._settled().tokens)

    @property
    def tokens(self) -> list[int]:
        return self._settled().tokens.copy()

    @property
    def positions(self) -> list[int]:
        """Where the model takes each token to be. A new token follows the last one."""
        return self._settled().positions(0, len(self))

    def extend(self, more: str | Iterable[int]) -> None:
        """Read more text or token ids. Text gets BOS only at the sequence's start."""
        tokens = self.tokens + self._model._prompts.encode(more, add_bos=len(self) == 0)
        self._run(lambda cache: None, self._model._running().within_context(tokens, room=0))

    def remove(self, start: int, end: int | None = None) -> None:
        """The other tokens keep their positions, and all that they have already drawn from these."""
        gone = self._span(start, end)
        slots, positions = [slot for slot in range(len(self)) if slot not in gone], self.positions
        self._edit(slots, [positions[slot] for slot in slots])

    def shift(self, by: int, start: int = 0, end: int | None = None) -> None:
        """Add to these tokens' positions."""
        by = _integer("by", by)
        self._reposition(lambda position: position + by, start, end)

    def divide(self, by: int, start: int = 0, end: int | None = None) -> None:
        """Divide these tokens' positions, rounding down."""
        if (by := _integer("by", by)) < 1:
            raise InputError(f"positions can be divided by 1 or more, not {by}")
        self._reposition(lambda position: position // by, start, end)

    def copy(self) -> "Sequence":
        """A twin that shares this one's pages until either changes them."""
        twin = self._model.sequence(lora_scales=self._scales or None)
        self._run(partial(Cache.copy, history=self._history, twin=twin._history))
        return twin

    def keep(self) -> None:
        """Clear every other sequence of the model."""
        for other in list(self._model._sequences):
            if other is not self:
                other.clear()

    def clear(self) -> None:
        """Forget all its tokens. A reply that is being drawn on it goes on, apart from it."""
        self._adopt(History())

    def to_bytes(self) -> bytes:
        return b"".join(self._state_parts())

    def save(self, path: str | os.PathLike[str]) -> None:
        """The file is replaced whole or not at all."""
        target, parts = place_for_state(path), self._state_parts()
        with written_whole(target) as unfinished, unfinished.open("wb") as file:
            if target.exists():
                shutil.copymode(target, unfinished)  # Its tokens may be private.
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())

    def load(self, source: bytes | str | os.PathLike[str]) -> None:
        """Become the sequence that these bytes or this file hold. If they are refused, nothing changes."""
        runtime, name = self._model._running(), "the state"
        origin = runtime.origin_under(self._scales)
        if isinstance(source, str | os.PathLike):
            with Path(name := os.fspath(source)).open("rb") as file:
                header = file.read(HEADER.size)
                state_size(header, origin, name)  # Before reading gigabytes.
                source = header + file.read()
        elif not isinstance(source, bytes | bytearray | memoryview):
            raise InputError(f"a sequence loads from bytes or a path, not {type(source).__name__}")
        state = parse_state(bytes(source), origin, name)
        if len(state.tokens) > runtime.context:
            raise StateError(f"{name} has {len(state.tokens)} tokens, but the context is {runtime.context}")
        if not (
            _within(state.tokens, runtime.vocabulary_size - 1)
            and _within(state.positions, LAST_POSITION + LONGEST_CONTEXT)  # Tokens may follow a shift.
        ):
            raise StateError(f"{name} is damaged: it has a token or a position that cannot be")
        # As if edited, so that what came from outside never serves another sequence's prefix.
        edited_from = 0 if state.tokens else None
        self._adopt(
            History(
                state.tokens,
                len(state.tokens),
                records=state.records,
                tail=state.tail,
                edited_from=edited_from,
                placed=state.positions,
            )
        )

    def _claim(self, request: Request) -> None:
        if (user := self._user()) is not None and not user.done:
            raise InputError("the sequence is in use: finish or cancel its reply first")
        self._user = weakref.ref(request)

    def _settled(self) -> History:
        """A reply may be done while another thread's step has yet to record its last tokens."""
        if (user := self._user()) is not None and user.done and (runtime := self._model._runtime):
            runtime.engine.outlast_step(user)
        return self._history

    def _adopt(self, history: History) -> None:
        self._release()
        history.kept, history.scales = True, self._scales
        self._history, self._release = history, weakref.finalize(self, setattr, history, "kept", False)
        self._user = lambda: None

    def _run(self, act: Callable[[Cache], object], tokens: list[int] | None = None) -> None:
        """The engine holds `act` until its next step, so that must not refer to a sequence or the model."""
        engine = self._model._running().engine
        self._claim(errand := Errand(self._history, self.tokens if tokens is None else tokens, act))
        engine.run(errand)

    def _span(self, start: int, end: int | None) -> range:
        return range(len(self))[_integer("start", start) : None if end is None else _integer("end", end)]

    def _reposition(self, change: Callable[[int], int], start: int, end: int | None) -> None:
        span = self._span(start, end)
        positions = [change(old) if slot in span else old for slot, old in enumerate(self.positions)]
        self._edit(list(range(len(self))), checked_positions(positions))

    def _edit(self, slots: list[int], positions: list[int]) -> None:
        self._run(partial(Cache.edit, history=self._history, slots=slots, positions=positions, later=[]))

    def _state_parts(self) -> list[bytes | memoryview]:
        history, tokens, positions, read = self._history, self.tokens, self.positions, []
        self._run(
            lambda cache: read.append((cache.records(history, range(history.stored)), cache.tail(history))),
            tokens,
        )
        return State(tokens, positions, *read.pop()).parts(self._model._running().origin_under(self._scales))


def _integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be an integer, not {value!r}")
    return int(value)


def checked_positions(positions: list[int]) -> list[int]:
    if not _within(positions, LAST_POSITION):
        raise InputError(
            f"positions must stay from 0 to {LAST_POSITION}, not {min(positions)} to {max(positions)}"
        )
    return positions


def _within(numbers: list[int], most: int) -> bool:
    return all(0 <= number <= most for number in numbers)
