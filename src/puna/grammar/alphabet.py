"""A model's tokens as llguidance sees them."""

from collections.abc import Iterable

import numpy as np

from puna.tokenizers import Tokenizer

# A set of tokens, with bit t for token t. Right after a model's step the caches are cold, and then an
# operation on an integer costs far less than one on an array.
Bits = int

# llguidance's mark for what is not text. No UTF-8 has this byte.
_NOT_TEXT = 0xFF
# llguidance panics on a token of over 1,024 bytes.
_LONGEST_PIECE = 1000


class Alphabet:
    """The vocabulary, with the `named` tokens kept from matching as text, and then some stand-ins.

    There is a stand-in for each byte, to feed in part of a token; `other`, for any token that is not named;
    and one for llguidance's own EOS.
    """

    def __init__(self, tokenizer: Tokenizer, named: frozenset[int]) -> None:
        from llguidance import LLTokenizer, TokenizerWrapper

        self._size, self.other = tokenizer.size, other_token(tokenizer)
        texts = tokenizer.pieces()
        pieces = [
            b"" if tokenizer.is_control(token) or _NOT_TEXT in text or len(text) > _LONGEST_PIECE else text
            for token, text in enumerate(texts)
        ]
        for token in named:
            pieces[token] = _not_text(token)
        for token in tokenizer.end_tokens:
            pieces[token] = b""

        in_use = self._bits(token for token, text in enumerate(texts) if text)
        self.ends = self._bits(tokenizer.end_tokens)
        self.continuing = in_use & ~self.ends
        self.unnamed = self.continuing & ~self._bits(named)
        self.spaced = self._bits(token for token, piece in enumerate(pieces) if piece[:1] == b" ")

        pieces += [bytes([byte]) for byte in range(255)] + [_not_text(self.other), _not_text(self.other + 1)]
        self.spelled = _Pieces(pieces, self._size)
        self.trie = LLTokenizer(TokenizerWrapper(self.spelled))

    def _bits(self, tokens: Iterable[int]) -> Bits:
        flags = np.zeros(self._size, bool)
        flags[list(tokens)] = True
        return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def other_token(tokenizer: Tokenizer) -> int:
    return tokenizer.size + 255


def holds(bits: Bits, token: int) -> bool:
    return bool(bits >> token & 1)


def _not_text(token: int) -> bytes:
    return b"%c<%d>" % (_NOT_TEXT, token)


class _Pieces:
    """What llguidance asks of a tokenizer. Calling it spells a text with the stand-ins for bytes."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes], first_byte: int) -> None:
        self.tokens, self.eos_token_id, self._first_byte = tokens, len(tokens) - 1, first_byte

    def __call__(self, text: bytes) -> list[int]:
        return [self._first_byte + byte for byte in text]
