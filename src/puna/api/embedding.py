"""Texts to vectors, and pairs of texts to scores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from puna.api.loading import Runtime
from puna.api.prompts import Prompts
from puna.api.results import Ranked
from puna.engine.encoding import Encoding
from puna.errors import CancelledError, InputError, ModelFileError, PromptTooLongError
from puna.models.network import POOLED_ROWS, POOLINGS, Pooling
from puna.tokenizers.reranking import rerank_prompt

Text: TypeAlias = str | Sequence[int]
Rows: TypeAlias = NDArray[np.float32]
# Tokens that wait in the engine at once: enough to fill every step, and few enough to schedule quickly.
QUEUED_STEPS = 2


class Embedder:
    """It raises once `cancelled()` is true."""

    def __init__(
        self, runtime: Runtime, prompts: Prompts, truncate: bool, cancelled: Callable[[], bool] = bool
    ) -> None:
        self.tokens_read, self._cancelled = 0, cancelled
        self._runtime, self._traits = runtime, runtime.traits
        self._prompts, self._truncate = prompts, truncate

    def embed(self, texts: Iterable[Text], pooling: Pooling | None, normalize: bool) -> Rows | list[Rows]:
        pooling = pooling or self._traits.pooling or ("last" if self._traits.causal else "mean")
        if pooling not in POOLINGS:
            raise InputError(f"pooling must be one of {', '.join(POOLINGS)}, not {pooling!r}")
        _, width = self._result(pooling)
        inputs = [(self._tokens(text, index), None) for index, text in enumerate(_listed(texts, "texts"))]
        finish = normalized if normalize and pooling != "rank" else np.asarray
        if pooling == "none":
            return [finish(rows) for rows in self._encode(inputs, pooling)]
        # In double precision and row by row, so that the mean is the same on every CPU.
        means = [rows.sum(0, np.float64) / len(rows) for rows in self._encode(inputs, pooling)]
        return finish(np.array(means, np.float32).reshape(-1, width))

    def rerank(self, query: str, documents: Iterable[str]) -> list[Ranked]:
        self._result("rank")
        documents = _listed(documents, "documents")
        inputs = [self._pair(query, document, index) for index, document in enumerate(documents)]
        ranked = [
            Ranked(index=index, document=documents[index], score=float(rows[0, 0]))
            for index, rows in enumerate(self._encode(inputs, "rank"))
        ]
        return sorted(ranked, key=lambda each: -each.score)

    def _result(self, pooling: Pooling) -> tuple[str, int]:
        name = "ranks" if pooling == "rank" else "states"
        if name not in self._traits.widths:
            raise InputError("the model has no classifier, so it cannot rank; use a cross-encoder")
        return name, self._traits.widths[name]

    def _tokens(self, text: Text, index: int) -> list[int]:
        if isinstance(text, str | bytes):
            tokens = self._prompts.with_vocabulary().encode(text, add_bos=True, add_eos=True)
        elif isinstance(text, Iterable):
            tokens = self._prompts.encode(text)
        else:
            raise InputError(f"text {index} must be a string or a list of ids, not {type(text).__name__}")
        if not tokens:
            raise InputError(f"text {index} is empty, and the model has no token to stand for that")
        return self._fitted(tokens, f"text {index}")

    def _pair(self, query: str, document: str, index: int) -> tuple[list[int], list[int] | None]:
        if template := self._prompts.rerank_template:
            return self._question(template, query, document, index), None
        tokens, second = self._prompts.with_vocabulary().encode_pair(query, document)
        if second + 2 > self._runtime.context:
            raise PromptTooLongError(
                f"the query has {second} tokens, which fill the context of {self._runtime.context}"
            )
        tokens = self._fitted(tokens, f"with the query, document {index}")
        return tokens, [0] * second + [1] * (len(tokens) - second) if self._traits.token_types > 1 else None

    def _question(self, template: str, query: str, document: str, index: int) -> list[int]:
        if not (isinstance(query, str) and isinstance(document, str)):
            raise InputError(f"the query and document {index} must be strings")
        tokenizer, context = self._prompts.with_vocabulary(), self._runtime.context
        tokens = rerank_prompt(tokenizer, template, query, document)
        if len(tokens) <= context:
            return tokens
        if (own := len(rerank_prompt(tokenizer, template, query, ""))) >= context:
            raise PromptTooLongError(f"the query has {own} tokens, which fill the context of {context}")
        ending = rerank_prompt(tokenizer, template.rpartition("{document}")[2], query, "")
        return self._fitted(tokens, f"with the query, document {index}")[: context - len(ending)] + ending

    def _fitted(self, tokens: list[int], name: str) -> list[int]:
        context, tokenizer = self._runtime.context, self._prompts.tokenizer
        if len(tokens) <= context:
            return tokens
        if not self._truncate:
            raise PromptTooLongError(
                f"{name} has {len(tokens)} tokens, but the context is {context}; split or truncate it"
            )
        closed = tokenizer is not None and tokens[-1] == tokenizer.closing
        return tokens[: context - 1] + tokens[-1:] if closed else tokens[:context]

    def _encode(
        self, inputs: Iterable[tuple[list[int], list[int] | None]], pooling: Pooling
    ) -> Iterator[Rows]:
        """For each input, the rows that its pooling takes the mean of."""
        engine, result, queue = self._runtime.engine, self._result(pooling), deque[Encoding]()
        queued, most = 0, QUEUED_STEPS * self._runtime.plan.max_tokens
        if pooling == "rank" and self._traits.causal:
            pooling = "last"  # No other token has seen the whole text.
        try:
            for tokens, types in inputs:
                span = range(len(tokens))[POOLED_ROWS[pooling]]
                queue.append(Encoding(tokens, *result, span, whole=not self._traits.causal, types=types))
                engine.submit(queue[-1])
                queued, self.tokens_read = queued + len(tokens), self.tokens_read + len(tokens)
                while queued > most:
                    queued -= len(queue[0].tokens)
                    yield self._take_first(queue)
            while queue:
                yield self._take_first(queue)
        finally:
            for request in queue:
                request.done = True

    def _take_first(self, queue: deque[Encoding]) -> Rows:
        self._runtime.engine.run_until(lambda: queue[0].done or self._cancelled())
        if self._cancelled():
            raise CancelledError("the work was cancelled")
        self._runtime.engine.finish(queue[0])
        if not np.isfinite(rows := queue.popleft().rows).all():
            raise ModelFileError("the model's results are not finite, so its weights may be damaged")
        return rows


def _listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list, not {type(items).__name__}")
    return list(items)


def normalized(rows: Rows) -> Rows:
    lengths = np.sqrt(np.square(rows, dtype=np.float64).sum(-1, keepdims=True))
    return np.asarray(rows / np.maximum(lengths, 1e-30), np.float32)
