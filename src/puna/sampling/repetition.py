"""The samplers that read the sequence so far. They read it afresh each time, so it may change in any way."""

from array import array
from collections.abc import Sequence

from puna.kernels.sampling import penalties
from puna.kernels.sampling.program import Step
from puna.options.sampling import SamplingOptions
from puna.sampling.breakers import Breakers
from puna.tokenizers import Tokenizer

NOBODY = -1


def _window(tokens: Sequence[int], length: int) -> Sequence[int]:
    return tokens if length == -1 else tokens[-length:]


class Penalties:
    def __init__(self, options: SamplingOptions, tokenizer: Tokenizer | None) -> None:
        self._strengths = options.repeat_penalty, options.frequency_penalty, options.presence_penalty
        self._length = options.repeat_last_n
        newline = tokenizer.special.newline if tokenizer and not options.penalize_nl else None
        self._exempt = NOBODY if newline is None else newline

    def __call__(self, tokens: Sequence[int]) -> Step:
        recent = array("i", _window(tokens, self._length))
        return penalties.penalties(*self._strengths, self._exempt, len(recent), recent)


class Dry:
    def __init__(self, options: SamplingOptions, tokenizer: Tokenizer | None) -> None:
        self._settings = options.dry_multiplier, options.dry_base, options.dry_allowed_length
        self._length = options.dry_penalty_last_n
        self._breakers = Breakers(options.dry_sequence_breakers, tokenizer)

    def __call__(self, tokens: Sequence[int]) -> Step:
        recent = _window(tokens, self._length)
        latest = array("i", list(map(self._breakers.__getitem__, reversed(recent))))
        room = bytes(latest.itemsize * len(latest))
        return penalties.dry(*self._settings, self._breakers.reach(recent), len(latest), latest, room)
