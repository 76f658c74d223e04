"""DRY's sequence breakers: texts that no repetition reaches back across."""

from collections.abc import Sequence

from puna.tokenizers import Tokenizer


class Breakers(dict[int, int]):
    """Maps a token to itself, or to its complement if it holds a whole breaker and so is never penalized.

    A token is examined when it is first met, as a pass over the vocabulary would delay the reply.
    """

    def __init__(self, texts: Sequence[str], tokenizer: Tokenizer | None) -> None:
        self._texts = [text.encode(errors="surrogatepass") for text in texts]
        self._tokenizer = tokenizer
        self._rests: dict[bytes, list[bytes]] = {}  # For each start of a breaker, what may follow it.
        for text in self._texts:
            for length in range(1, len(text)):
                self._rests.setdefault(text[:length], []).append(text[length:])
        self._encoded: dict[bytes, list[int]] = {}
        # For each token in which a breaker starts, the tokens that would finish it, longest first.
        self._tails: dict[int, list[list[int]]] = {}

    def __missing__(self, token: int) -> int:
        tails = self._tails_of(token, self._tokenizer) if self._tokenizer else []
        if tails:
            self._tails[token] = sorted(tails, key=len, reverse=True)
        self[token] = ~token if [] in tails else token
        return self[token]

    def reach(self, tokens: Sequence[int]) -> int:
        """How many of the tokens, which must all have been looked up, come after the last breaker."""
        if self._tails:
            for after, token in enumerate(reversed(tokens)):
                for tail in self._tails.get(token, ()):
                    start = len(tokens) - after
                    if list(tokens[start : start + len(tail)]) == tail:
                        return after - len(tail)
        return len(tokens)

    def _tails_of(self, token: int, tokenizer: Tokenizer) -> list[list[int]]:
        piece = tokenizer.piece(token, special=True)
        rests = [b""] if any(text in piece for text in self._texts) else []
        rests += [rest for start in range(len(piece)) for rest in self._rests.get(piece[start:], ())]
        for rest in rests:
            if rest not in self._encoded:
                self._encoded[rest] = tokenizer.encode(rest)
        return [self._encoded[rest] for rest in rests]
