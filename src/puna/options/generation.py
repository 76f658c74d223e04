"""Options for a reply."""

from collections.abc import Sequence
from dataclasses import dataclass

from puna.errors import InputError
from puna.options.base import option
from puna.options.sampling import SamplingOptions


@dataclass(frozen=True, kw_only=True)
class GenerationOptions(SamplingOptions):
    """How a reply is drawn, and where it ends."""

    max_tokens: int | None = option(
        None, int, "Most tokens in the reply. Default: until it ends.", "--n-predict", "-n", least=0
    )
    stop: Sequence[str] = option((), list, "End the reply before this text. May be repeated.", "--stop", "-r")

    def __post_init__(self) -> None:
        super().__post_init__()
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or ()
        if not isinstance(stop, Sequence) or not all(isinstance(text, str) and text for text in stop):
            raise InputError(f"stop must be a string or a list of strings, none empty, not {self.stop!r}")
        object.__setattr__(self, "stop", tuple(stop))
