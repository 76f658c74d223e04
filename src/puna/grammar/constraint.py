"""One reply's place in its grammar."""

from typing import TYPE_CHECKING

import numpy as np

from puna.errors import PunaError
from puna.grammar.alphabet import Alphabet, Mask, holds
from puna.grammar.library import one_line
from puna.grammar.triggers import Watch
from puna.tokenizers import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher

# Where a token fits both as text and under a negated token rule, each reading needs its own matcher.
MOST_READINGS = 32
_DEAD_END = "the grammar has reached a dead end: no token of this model can continue it"


class Constraint:
    """Made by `Masks.start`. With `strip_space`, the first token's leading space is no part of the reply.

    Unless there is a `watch`, the matcher's grammar then starts with that space.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        alphabet: Alphabet,
        matcher: "LLMatcher",
        watch: Watch | None,
        strip_space: bool,
    ) -> None:
        self._tokenizer, self._alphabet, self._watch = tokenizer, alphabet, watch
        self._readings = [matcher]
        self._strip_space = strip_space
        self._mask: Mask | None = None
        # The reading in which the first token brings the space. In the others, the space is behind them.
        self._before_space = None
        if strip_space and watch is None:
            self._before_space = matcher.deep_copy()
            matcher.consume_tokens(alphabet.spelled(b" "))

    @property
    def finished(self) -> bool:
        """Whether nothing but an end token may follow."""
        if self._watch or not self._may_end():
            return False
        return np.array_equal(self._allowed(), self._alphabet.ends)

    def mask(self) -> Mask | None:
        """The tokens that may come next, as read-only bits. None while a lazy grammar waits."""
        return None if self._watch else self._allowed()

    def accept(self, token: int) -> None:
        piece = self._tokenizer.piece(token, special=True)
        if self._watch:
            self._wait(self._watch, token, piece)
        elif token in self._tokenizer.end_tokens:
            if not self._may_end():
                raise PunaError("the reply ended before its grammar did")
        else:
            is_spaced = holds(self._alphabet.spaced, token) if self._before_space else False
            self._advance(token, piece, self._before_space if is_spaced else None)
            self._before_space = None
        self._mask = None

    def _may_end(self) -> bool:
        return any(matcher.is_accepting() for matcher in self._readings)

    def _allowed(self) -> Mask:
        if self._mask is None:
            mask = np.zeros(self._alphabet.words, np.int32)
            for matcher in self._readings:
                bits = _bits(matcher)
                as_text = bits[: len(mask)]
                mask |= as_text & ~self._alphabet.spaced if self._before_space else as_text
                if holds(bits, self._alphabet.other):
                    mask |= self._alphabet.unnamed
            if self._before_space:
                mask |= _bits(self._before_space)[: len(mask)]
            mask &= ~self._alphabet.ends
            if self._may_end():
                mask |= self._alphabet.ends
            elif not mask.any():
                raise PunaError(_DEAD_END)
            mask.flags.writeable = False
            self._mask = mask
        return self._mask

    def _advance(self, token: int, piece: bytes, as_text: "LLMatcher | None" = None) -> None:
        """`as_text` takes the place of the readings, except under a negated token rule."""
        ways = [self._alphabet.other, token] if holds(self._alphabet.unnamed, token) else [token]
        moves = [
            ((each == token and as_text) or matcher, each) for matcher in self._readings for each in ways
        ]
        moves = [(matcher, each) for matcher, each in moves if matcher.validate_tokens([each])]
        del moves[MOST_READINGS:]
        if not moves:
            raise PunaError(f"the grammar does not allow {piece.decode(errors='replace')!r} here")
        self._readings = [matcher.deep_copy() if len(moves) > 1 else matcher for matcher, _ in moves]
        for matcher, (_, each) in zip(self._readings, moves, strict=True):
            matcher.consume_token(each)
            _check(matcher)

    def _wait(self, watch: Watch, token: int, piece: bytes) -> None:
        if self._strip_space and self._tokenizer.piece(token):
            piece, self._strip_space = piece.removeprefix(b" "), False
        if token in self._tokenizer.end_tokens or (seen := watch.push(token, piece)) is None:
            return
        self._watch = None
        for each, text in seen:
            is_whole = text == self._tokenizer.piece(each, special=True)
            # A grammar may spell its trigger out, even if that is a control token.
            if is_whole and holds(self._allowed(), each):
                self._advance(each, text)
            else:
                for byte in self._alphabet.spelled(text):
                    self._advance(byte, text)
            self._mask = None


def _bits(matcher: "LLMatcher") -> Mask:
    bits = np.frombuffer(matcher.compute_bitmask(), np.int32)
    _check(matcher)
    return bits


def _check(matcher: "LLMatcher") -> None:
    if matcher.is_error():
        complaint = one_line(matcher.get_error())
        raise PunaError(_DEAD_END if "NoExtension" in complaint else f"the grammar failed: {complaint}")
