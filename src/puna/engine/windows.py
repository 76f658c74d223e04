"""Ways to go on past the length that a cache or a model can take, by editing what is stored."""

from dataclasses import dataclass
from typing import Protocol

from puna.engine.cache import Cache
from puna.memory.history import History, common_length


class Window(Protocol):
    def next_stop(self, slot: int) -> int:
        """The first count of stored tokens, from this one on, at which `slide` must run before any more."""

    def usable(self, positions: list[int]) -> int:
        """How many of the tokens that a history already has, at these positions, a reply can go on from."""

    def slide(self, cache: Cache, history: History) -> None: ...


@dataclass(frozen=True)
class ContextShift:
    """Forgets the older half of what follows the kept prefix, and closes the gap."""

    context: int
    keep: int

    def next_stop(self, slot: int) -> int:
        return self.context - 1  # The context must also hold the token that comes next.

    def usable(self, positions: list[int]) -> int:
        return len(positions)

    def slide(self, cache: Cache, history: History) -> None:
        stored, keep = history.stored, self.keep
        resume, positions = keep + (stored - keep) // 2, history.positions(0, stored)
        gap = positions[resume] - positions[keep]
        moved = positions[:keep] + [max(position - gap, 0) for position in positions[resume:]]
        cache.edit(history, [*range(keep), *range(resume, stored)], moved, history.tokens[stored:])


@dataclass(frozen=True)
class SelfExtend:
    """After each `width` tokens, every `group` of those so far comes to share one position."""

    group: int
    width: int

    def next_stop(self, slot: int) -> int:
        return max(-(-slot // self.width), 1) * self.width

    def usable(self, positions: list[int]) -> int:
        """Those that stand where reading them afresh would put them, in whole windows and then one more."""
        grouped = common_length(positions, [slot // self.group for slot in range(len(positions))])
        grouped -= grouped % self.width
        first = grouped // self.group
        return grouped + common_length(positions[grouped:], list(range(first, first + self.width)))

    def slide(self, cache: Cache, history: History) -> None:
        slots = list(range(history.stored))
        cache.edit(history, slots, [slot // self.group for slot in slots], history.tokens[history.stored :])
