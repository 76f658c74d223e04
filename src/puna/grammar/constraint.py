"""One reply's place in its grammar."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from puna.errors import PunaError
from puna.grammar.alphabet import Alphabet, Bits, holds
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
        self._known: Bits | None = None
        # The reading in which the first token brings the space. In the others, the space is behind them.
        self._before_space = None
        if strip_space and watch is None:
            self._before_space = matcher.deep_copy()
            matcher.consume_tokens(alphabet.spelled(b" "))

    @property
    def finished(self) -> bool:
        """Whether nothing but an end token may follow."""
        return not self._watch and self._may_end() and self._allowed() == self._alphabet.ends

    def mask(self) -> NDArray[np.int32] | None:
        """Bit `t % 32` of word `t // 32` says whether token `t` may come next. None until a trigger."""
        if self._watch:
            return None
        words = -(-self._tokenizer.size // 32)
        return np.frombuffer(self._allowed().to_bytes(4 * words, "little"), np.int32)

    def accept(self, token: int) -> None:
        piece, token = self._tokenizer.piece(token, special=True), int(token)
        if self._watch:
            self._wait(self._watch, token, piece)
        elif token in self._tokenizer.end_tokens:
            if not self._may_end():
                raise PunaError("the reply ended before its grammar did")
        else:
            self._advance(token, piece)
        self._known = None

    def _may_end(self) -> bool:
        return any(matcher.is_accepting() for matcher in self._readings)

    def _allowed(self) -> Bits:
        if self._known is None:
            alphabet, bits = self._alphabet, 0
            for matcher in self._readings:
                bits |= _bits(matcher)
            if self._before_space:
                bits = bits & ~alphabet.spaced | _bits(self._before_space)
            if holds(bits, alphabet.other):
                bits |= alphabet.unnamed
            bits &= alphabet.continuing
            if self._may_end():
                bits |= alphabet.ends
            elif not bits:
                raise PunaError(_DEAD_END)
            self._known = bits
        return self._known

    def _advance(self, token: int, piece: bytes) -> None:
        alphabet, moves = self._alphabet, []
        with_space = self._before_space if holds(alphabet.spaced, token) else None
        for matcher in self._readings:
            if holds(alphabet.unnamed, token):
                moves.append((matcher, alphabet.other))
            moves.append((with_space or matcher, token))
        moves = [(matcher, each) for matcher, each in moves if matcher.validate_tokens([each])]
        del moves[MOST_READINGS:]
        if not moves:
            raise PunaError(f"the grammar does not allow {piece.decode(errors='replace')!r} here")
        self._readings = [matcher.deep_copy() if len(moves) > 1 else matcher for matcher, _ in moves]
        self._before_space = None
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
            self._known = None


def _bits(matcher: "LLMatcher") -> Bits:
    bits = int.from_bytes(matcher.compute_bitmask(), "little")
    _check(matcher)
    return bits


def _check(matcher: "LLMatcher") -> None:
    if matcher.is_error():
        complaint = one_line(matcher.get_error())
        raise PunaError(_DEAD_END if "NoExtension" in complaint else f"the grammar failed: {complaint}")
