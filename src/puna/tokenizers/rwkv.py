"""RWKV's scheme: take the longest token that the text's bytes start with, again and again."""

import re
from functools import cached_property

import numpy as np

from puna.jit.control import while_
from puna.jit.pointers import Int, Ints, Longs
from puna.jit.types import i64
from puna.jit.values import Variable
from puna.tokenizers.scheme import Scheme
from puna.tokenizers.trie import Trie, Walker
from puna.tokenizers.words import Words, run

# A file writes each token as the inside of Python's literal for its bytes.
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_NAMED = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}


class Rwkv(Scheme):
    def encode(self, text: str) -> list[int]:
        symbols = np.frombuffer(text.encode(errors="surrogateescape"), np.uint8).astype(np.int32)
        found = np.empty(len(symbols), np.int32)
        tokens: list[int] = found[: run(_cover, self._trie.array, symbols, len(symbols), found)].tolist()
        return tokens

    def piece(self, text: str) -> bytes:
        data = text.encode(errors="surrogateescape")
        return _ESCAPE.sub(_unescaped, data) if "\\" in text else data

    def written(self, piece: bytes) -> str:
        return repr(piece)[2:-1]

    @cached_property
    def _trie(self) -> Trie:
        return Trie(Words.of_bytes(list(map(self.piece, self._vocabulary.texts))), self._vocabulary.ordinary)


def _unescaped(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)]) if match[1] else _NAMED.get(match[2], match[2])


def _cover(array: Ints, text: Ints, size: Int, found: Ints, result: Longs) -> None:
    """A byte that has no token is left out."""
    trie, at, count = Walker(array), Variable(0), Variable(0)
    for _ in while_(lambda: at < size):
        end, found[count] = trie.longest(trie.root, text, at.get(), size)
        count += (found[count] >= 0).to(i64)
        at.set(end)
    result[0] = count
