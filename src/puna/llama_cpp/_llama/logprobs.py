"""Log-probabilities in the shapes of a completion and of a chat."""

import codecs
from collections.abc import Iterable
from typing import Any, cast

from puna.engine.generation import Generation
from puna.llama_cpp.llama_types import CompletionLogprobs
from puna.tokenizers import Tokenizer


class Odds:
    """Reports each of a request's tokens once. An echoed prompt's come first, but for BOS."""

    def __init__(self, request: Generation, tokenizer: Tokenizer, offset: int | None) -> None:
        self._request, self._tokenizer = request, tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self._next, self._offset = request.prompt_length, request.prompt_length if offset is None else offset
        self._unscored = None
        if request.recipe.options.prompt_logprobs is not None:
            self._next = self._unscored = int(request.tokens[0] == tokenizer.bos)
            self._offset = 0

    @property
    def end(self) -> int:
        """How many tokens the prompt and the reply have. One that ends the reply is not counted."""
        request = self._request
        ended = (
            len(request.tokens) > request.prompt_length and request.tokens[-1] in request.recipe.end_tokens
        )
        return len(request.tokens) - ended

    def take(self) -> CompletionLogprobs | None:
        if self._request.recipe.options.logprobs is None:
            return None
        taken = joined([])
        for index in range(self._next, self.end):
            token = self._request.tokens[index]
            logprob, best = (None, None) if index == self._unscored else self._scores(index, token)
            taken["tokens"].append(self._text(token))
            taken["text_offset"].append(self._offset)
            taken["token_logprobs"].append(logprob)
            taken["top_logprobs"].append(best)
            self._offset += len(self._decoder.decode(self._tokenizer.piece(token)))
        self._next = self.end
        return taken

    def _scores(self, index: int, token: int) -> tuple[float, dict[str, float]]:
        logprob, best = self._request.odds[index]
        return logprob, {self._text(each): value for each, value in [*best, (token, logprob)]}

    def _text(self, token: int) -> str:
        return self._tokenizer.piece(token).decode(errors="ignore")


def joined(parts: Iterable[Any]) -> CompletionLogprobs:
    whole: CompletionLogprobs = {"tokens": [], "text_offset": [], "token_logprobs": [], "top_logprobs": []}
    for part in filter(None, parts):
        for name, values in cast(dict[str, list[Any]], whole).items():
            values += part[name]
    return whole


def for_chat(logprobs: CompletionLogprobs | None) -> dict[str, Any] | None:
    def entry(token: str, logprob: float | None) -> dict[str, Any]:
        return {"token": token, "logprob": logprob, "bytes": None}

    if logprobs is None:
        return None
    columns = zip(logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
    content = [
        entry(token, logprob) | {"top_logprobs": [entry(*each) for each in (best or {}).items()]}
        for token, logprob, best in columns
    ]
    return {"content": content, "refusal": None}
