"""Text as the kernels take it: an array of symbols, which are characters' numbers or bytes."""

from collections.abc import Callable, Sequence, Sized
from ctypes import addressof, c_int64
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from puna.jit.trace import Kernel

Symbols = NDArray[np.int32]
# Token ids, among which a negative number is `~symbol`: one that no token covers.
Found = NDArray[np.int32]


class Words(NamedTuple):
    """Strings laid end to end."""

    symbols: Symbols
    bounds: NDArray[np.int64]  # Word `n` runs from `bounds[n]` to `bounds[n + 1]`.

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "Words":
        return cls(characters("".join(texts)), _bounds(texts))

    @classmethod
    def of_bytes(cls, pieces: Sequence[bytes]) -> "Words":
        return cls(np.frombuffer(b"".join(pieces), np.uint8).astype(np.int32), _bounds(pieces))

    def texts(self) -> list[str]:
        text = text_of(self.symbols)
        return [text[start:end] for start, end in pairwise(self.bounds.tolist())]


def characters(text: str) -> Symbols:
    # This codec is quicker to call than `utf-32-le`, but starts with a byte order mark.
    return np.frombuffer(text.encode("utf-32", "surrogatepass"), np.int32)[1:]


def text_of(symbols: Symbols) -> str:
    return symbols.tobytes().decode("utf-32-le", "surrogatepass")


def _bounds(words: Sequence[Sized]) -> NDArray[np.int64]:
    return np.fromiter(map(len, ["", *words]), np.int64, len(words) + 1).cumsum()


def run(kernel: Kernel, *arguments: NDArray[Any] | int) -> int:
    """Call a kernel on contiguous arrays. Its last parameter is left for the number that it returns."""
    result = c_int64()
    integers = [each if isinstance(each, int) else each.ctypes.data for each in arguments]
    _compiled(kernel)(*integers, addressof(result))
    return result.value


@cache
def _compiled(kernel: Kernel) -> Callable[..., None]:
    # LLVM is slow to import, and decoding needs none of it.
    from puna.jit.compiler import native
    from puna.jit.host import selected

    return native(kernel, selected())
