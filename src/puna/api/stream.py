"""A reply that is read as it is drawn."""

import weakref
from typing import Self

from puna.api.results import Completion, Usage
from puna.engine.engine import Engine
from puna.engine.generation import Generation


class Stream:
    """Iterates over pieces of a reply's text. Dropping it, or leaving its `with`, cancels the rest."""

    def __init__(self, engine: Engine, request: Generation) -> None:
        self._engine, self._request = engine, request
        self._read: list[str] = []
        weakref.finalize(self, setattr, request, "done", True)
        engine.submit(request)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        request = self._request
        self._engine.run_until(lambda: request.pieces or request.done)
        if request.done:
            request.flush()
        if request.pieces:
            self._read.append(request.pieces.popleft())
            return self._read[-1]
        if request.error is not None:
            raise request.error
        raise StopIteration

    def cancel(self) -> None:
        """Draw no more tokens. It is safe to call from another thread or a signal handler."""
        self._request.done = True

    def result(self) -> Completion:
        """Finish the reply and return all of it, including what was already read."""
        self._engine.finish(self._request)
        self._request.flush()
        request, reply = self._request, self._request.reply
        usage = Usage(
            prompt_tokens=request.prompt_length,
            cached_tokens=request.cached,
            generated_tokens=len(reply),
            prompt_seconds=request.first_token_at - request.started if reply and request.started else 0.0,
            generation_seconds=request.last_token_at - request.first_token_at,
        )
        text, seed = "".join([*self._read, *request.pieces]), request.sampler.seed
        return Completion(
            text=text, tokens=reply, finish_reason=request.finish_reason, seed=seed, usage=usage
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()
