"""A model's tokens as llguidance sees them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from puna.tokenizers import Tokenizer

# Token t is bit t % 32 of word t // 32.
Mask = NDArray[np.int32]


class Alphabet:
    """The vocabulary, with the `named` tokens kept from matching as text, and then some stand-ins.

    The stand-ins start at a whole word of the mask, so a slice drops them. There is one for each byte, to
    feed in part of a token; `other`, for any token that is not named; and one for llguidance's own EOS.
    """

    def __init__(self, tokenizer: Tokenizer, named: frozenset[int]) -> None:
        from llguidance import LLTokenizer, TokenizerWrapper

        self.words = -(-tokenizer.size // 32)
        self.other = other_token(tokenizer)
        texts = tokenizer.pieces()
        # No UTF-8 has the byte FF, with which llguidance marks what is not text.
        pieces = [
            b"" if 0xFF in text or tokenizer.is_control(token) else text for token, text in enumerate(texts)
        ]
        for token in named:
            pieces[token] = _not_text(token)
        for token in tokenizer.end_tokens:
            pieces[token] = b""

        self.ends = self._mask_of(tokenizer.end_tokens)
        self.spaced = self._mask_of(token for token, piece in enumerate(pieces) if piece[:1] == b" ")
        in_use = self._mask_of(token for token, text in enumerate(texts) if text)
        self.unnamed = in_use & ~self.ends & ~self._mask_of(named)

        pieces += [b""] * (32 * self.words - tokenizer.size)
        pieces += [bytes([byte]) for byte in range(255)] + [_not_text(self.other), _not_text(self.other + 1)]
        self._pieces = _Pieces(pieces, 32 * self.words)
        self.trie = LLTokenizer(TokenizerWrapper(self._pieces))

    def spelled(self, text: bytes) -> list[int]:
        return self._pieces(text)

    def _mask_of(self, tokens: Iterable[int]) -> Mask:
        flags = np.zeros(32 * self.words, bool)
        flags[list(tokens)] = True
        return np.packbits(flags, bitorder="little").view(np.int32)


def other_token(tokenizer: Tokenizer) -> int:
    return -(-tokenizer.size // 32) * 32 + 255


def holds(mask: Mask, token: int) -> bool:
    return token < 32 * len(mask) and bool(mask[token // 32] >> token % 32 & 1)


def _not_text(token: int) -> bytes:
    return b"\xff<%d>" % token


class _Pieces:
    """What llguidance asks of a tokenizer."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes], first_byte: int) -> None:
        self.tokens, self.eos_token_id, self._first_byte = tokens, len(tokens) - 1, first_byte

    def __call__(self, text: bytes) -> list[int]:
        return [self._first_byte + byte for byte in text]
