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
        piece, tails = tokenizer.piece(token, special=True), list[list[int]]()
        for text in self._texts:
            if text in piece:
                tails.append([])
            else:
                begun = [length for length in range(1, len(text)) if piece.endswith(text[:length])]
                tails += [tokenizer.encode(text[length:]) for length in begun]
        return tails
