"""Options for a reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from puna.errors import InputError
from puna.options.adapting import Scales, scales_by_id
from puna.options.base import Options, option
from puna.options.chat import ChatOptions
from puna.options.constraints import ConstraintOptions
from puna.options.diffusion import DiffusionOptions
from puna.options.loading import LONGEST_CONTEXT
from puna.options.sampling import SamplingOptions

MOST_ALTERNATIVES, MOST_DRAFTED = 1024, 128


@dataclass(frozen=True, kw_only=True)
class WindowOptions(Options):
    """How a reply goes on past the length that the cache or the model can take."""

    context_shift: bool = option(
        False, bool, "When the context is full, forget its older half and go on.",
        "--context-shift/--no-context-shift",
    )  # fmt: skip
    n_keep: int = option(
        0, int, "Tokens after BOS that a context shift keeps. -1 keeps the prompt.", "--keep", least=-1
    )
    grp_attn_n: int = option(
        1, int, "Self-Extend: tokens that come to share a position.",
        "--grp-attn-n", "-gan", least=1, most=LONGEST_CONTEXT,
    )  # fmt: skip
    grp_attn_w: int = option(
        512, int, "Self-Extend: tokens that are grouped at a time.",
        "--grp-attn-w", "-gaw", least=1, most=LONGEST_CONTEXT,
    )  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class SpeculationOptions(Options):
    """How tokens are guessed ahead."""

    lookup: bool = option(True, bool, "Guess ahead where the text repeats itself.", "--lookup/--no-lookup")
    draft_max: int = option(
        16, int, "Most tokens to guess ahead. 0 guesses none.", "--draft-max", least=0, most=MOST_DRAFTED
    )
    draft_p_min: float = option(
        0.75, float, "A draft model guesses only while it is this sure.", "--draft-p-min", least=0, most=1
    )


@dataclass(frozen=True, kw_only=True)
class GenerationOptions(
    DiffusionOptions, SpeculationOptions, WindowOptions, ChatOptions, ConstraintOptions, SamplingOptions
):
    """All about one reply. These add where it ends and what it reports."""

    max_tokens: int | None = option(
        None, int, "Most tokens in the reply. Default: until it ends.",
        "--n-predict", "--predict", "-n", least=0,
    )  # fmt: skip
    stop: Sequence[str] = option(
        (), list, "End the reply before this text. May be repeated.", "--stop", "--reverse-prompt", "-r"
    )
    stopping_criteria: Sequence[Callable[[list[int], Any], object]] = ()
    lora_scales: Scales | None = None
    special: bool = option(False, bool, "Write control tokens out.", "--special", "-sp")
    logprobs: int | None = option(
        None, int, "Report each token's log-probability, with this many alternatives.",
        "--logprobs", "--n-probs", least=0, most=MOST_ALTERNATIVES,
    )  # fmt: skip
    prompt_logprobs: int | None = option(
        None, int, "The same for the prompt's tokens.", "--prompt-logprobs", least=0, most=MOST_ALTERNATIVES
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or ()
        if not isinstance(stop, Sequence) or not all(isinstance(text, str) and text for text in stop):
            raise InputError(f"stop must be a string or a list of strings, none empty, not {self.stop!r}")
        object.__setattr__(self, "stop", tuple(stop))
        criteria = (
            [self.stopping_criteria] if callable(self.stopping_criteria) else self.stopping_criteria or ()
        )
        if not isinstance(criteria, Sequence) or not all(map(callable, criteria)):
            raise InputError("stopping_criteria must be a function or a list of functions")
        object.__setattr__(self, "stopping_criteria", tuple(criteria))
        if self.lora_scales is not None:
            object.__setattr__(self, "lora_scales", scales_by_id(self.lora_scales))
