"""How prompts share a step with each other, and with replies that someone is reading."""

from collections.abc import Iterator, Sequence

from puna.engine.request import Request
from puna.graph.batch import PAGE_TOKENS

LONGEST_PAUSE_SECONDS = 0.25
FEWEST_PACED_TOKENS = 32  # A smaller chunk would wait for memory, and so take hardly less time.


class Pace:
    """The prompts' tokens that fit between two tokens of a stream. Where a prompt is cut changes no logit."""

    def __init__(self) -> None:
        self.tokens = FEWEST_PACED_TOKENS

    def learn(self, tokens: int, seconds: float) -> None:
        if tokens >= FEWEST_PACED_TOKENS and seconds > 0:
            self.tokens = max(int(tokens * LONGEST_PAUSE_SECONDS / seconds), FEWEST_PACED_TOKENS)


def in_turn(prompts: Sequence[Request], room: int) -> Iterator[tuple[Request, int]]:
    """Each with the room that it must leave. A long prompt keeps half, and the shortest get the rest."""
    if prompts:
        oldest, *others = prompts
        yield oldest, min(room // 2, sum(each.pending for each in others)) if oldest.pending > room else 0
        yield from ((each, 0) for each in sorted(others, key=lambda each: each.pending))


def follows(request: Request, leader: Request) -> bool:
    """Whether the page that the leader is about to fill would serve the request too."""
    tokens, end = leader.history.tokens, (leader.history.stored // PAGE_TOKENS + 1) * PAGE_TOKENS
    if leader.done or end > min(request.reusable, len(tokens)) or tokens[end - 1] != request.tokens[end - 1]:
        return False
    return leader.history.scales == request.history.scales and tokens[:end] == request.tokens[:end]
