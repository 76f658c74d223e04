"""How long work tells its caller where it stands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from puna.errors import CancelledError, InputError

Stage = Literal["download", "convert", "quantize", "merge", "load", "measure", "train"]


@dataclass(frozen=True)
class Progress:
    """`done` of `total` bytes are through one stage. Measuring counts chunks, and training steps."""

    stage: Stage
    done: int
    total: int


# It stops the work by raising, and the work then leaves nothing half-made behind.
Reporter = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The reporter for callers that do not watch."""


def reporter_for(progress: Callable[[Progress], object] | None, work: str = "the work") -> Reporter:
    """From a user's callback, which cancels the work by returning False."""
    import numpy as np  # Only now, since the commands' help does without it.

    if progress is None:
        return silent
    if not callable(progress):
        raise InputError(f"progress must be a function, not {progress!r}")

    def report(state: Progress) -> None:
        if isinstance(answer := progress(state), bool | np.bool_) and not answer:
            raise CancelledError(f"the progress callback cancelled {work}")

    return report
