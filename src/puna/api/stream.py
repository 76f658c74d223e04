"""A reply that is read as it is drawn."""

import json
import logging
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

from puna.api.canvases import canvases_of
from puna.api.results import Canvas, Completion, Logprob, Update, Usage
from puna.chat import Delta, Reader, ToolCall
from puna.engine.diffusion import Diffusion
from puna.engine.engine import Engine
from puna.engine.generation import Generation
from puna.errors import InputError, PunaError
from puna.grammar import parsed
from puna.options import GenerationOptions

logger = logging.getLogger(__name__)


class Stream:
    """Iterates over pieces of a reply's text. Dropping it, or leaving its `with`, cancels the rest."""

    def __init__(
        self, engine: Engine, request: Generation, reader: Reader, piece: Callable[[int], bytes]
    ) -> None:
        self._engine, self._request, self._reader, self._piece = engine, request, reader, piece
        self._unread: deque[Delta] = deque()
        self._finished = False
        self._reported = 0  # So many tokens, the prompt's included, were in updates.
        weakref.finalize(self, setattr, request, "done", True)
        engine.submit(request)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(delta.content for delta in self.deltas() if delta.content)

    def deltas(self) -> Iterator[Delta]:
        """The reply's reasoning and tool calls too, piece by piece."""
        request = self._request
        request.watched = True
        while self._unread or not self._finished:
            if self._unread:
                yield self._unread.popleft()
            else:
                self._engine.run_until(lambda: request.pieces or request.done)
                self._read()
        if request.error is not None:
            raise request.error

    def canvases(self) -> Iterator[Canvas]:
        """A diffusion model's whole reply, at first and after each step that fills any of it."""
        if not isinstance(self._request, Diffusion):
            raise InputError("only a diffusion model's reply has canvases")
        yield from canvases_of(self._request, self._engine, self._piece)

    def cancel(self) -> None:
        """Draw no more tokens. It is safe to call from another thread or a signal handler."""
        self._request.done = True

    def result(self) -> Completion:
        """Finish the reply and return all of it, including what was already read."""
        self._engine.finish(self._request)
        self._read()
        request, options, reply = self._request, self._request.recipe.options, self._reader.reply()
        has_stopped = request.finish_reason == "stop"
        calls_tools = has_stopped and reply.tool_calls and _is_whole(reply.tool_calls[-1])
        return Completion(
            text=reply.content,
            tokens=request.reply,
            finish_reason="tool_calls" if calls_tools else request.finish_reason,
            seed=request.recipe.sampler.seed,
            usage=_usage(request),
            reasoning=reply.reasoning,
            tool_calls=list(reply.tool_calls),
            parsed=_parsed(options, reply.content) if has_stopped and not reply.tool_calls else None,
            logprobs=None
            if options.logprobs is None
            else self._logprobs(request.prompt_length, len(request.tokens)),
            prompt_logprobs=None
            if options.prompt_logprobs is None
            else self._logprobs(0, request.prompt_length),
            stop_string=request.recipe.text.stop_string if request.recipe.text else None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def _has_news(self) -> bool:
        request = self._request
        return request.done or len(request.tokens) > max(self._reported, request.prompt_length)

    def _update(self, index: int) -> Update:
        request, options = self._request, self._request.recipe.options
        self._read()
        deltas, self._unread = list(self._unread), deque()
        is_first, start = not self._reported, max(self._reported, request.prompt_length)
        self._reported = end = len(request.tokens)
        return Update(
            index=index,
            deltas=deltas,
            tokens=request.tokens[start:end],
            logprobs=[] if options.logprobs is None else self._logprobs(start, end),
            prompt_logprobs=self._logprobs(0, start)
            if is_first and options.prompt_logprobs is not None
            else [],
            usage=_usage(request),
            completion=self.result() if self._finished else None,
        )

    def _read(self) -> None:
        request, done = self._request, self._request.done
        if done:
            request.flush()
        while request.pieces:
            self._unread += self._reader.push(request.pieces.popleft())
        if done and not self._finished:
            self._unread += self._reader.finish()
            self._finished = True

    def _logprobs(self, start: int, end: int) -> list[Logprob]:
        def entry(token: int, logprob: float | None, best: list[tuple[int, float]]) -> Logprob:
            data, others = self._piece(token), [entry(*each, []) for each in best]
            return Logprob(
                token=token,
                text=data.decode(errors="replace"),
                data=data,
                logprob=logprob,
                alternatives=others,
            )

        request = self._request
        return [
            entry(request.tokens[index], *request.odds.get(index, (None, []))) for index in range(start, end)
        ]


def _is_whole(call: ToolCall) -> bool:
    """A stop string or a criterion can end a reply inside a call."""
    try:
        json.loads(call.arguments)
    except (ValueError, RecursionError):
        return False
    return True


def _parsed(options: GenerationOptions, text: str) -> Any:
    try:
        return parsed(options, text)
    except PunaError as error:  # As when a class's own validator objects. The text must not be lost.
        logger.warning("%s", error)
        return None


def _usage(request: Generation) -> Usage:
    drawn = len(request.tokens) - request.prompt_length
    return Usage(
        prompt_tokens=request.prompt_length,
        cached_tokens=request.cached,
        generated_tokens=drawn,
        drafted_tokens=request.drafted_tokens,
        accepted_tokens=request.accepted_tokens,
        prompt_seconds=request.first_token_at - request.started if drawn and request.started else 0.0,
        generation_seconds=request.last_token_at - request.first_token_at,
    )
