"""How long work tells its caller where it stands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Stage = Literal["download", "convert", "load"]


@dataclass(frozen=True)
class Progress:
    """`done` of `total` bytes are through one stage of getting a model ready."""

    stage: Stage
    done: int
    total: int


# It stops the work by raising, and the work then leaves nothing half-made behind.
Reporter = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The reporter for callers that do not watch."""
