"""What a server needs of a model beyond its public methods. This is for Puna's adapters alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from puna.api.adapting import LoadedAdapter
from puna.api.embedding import Embedder
from puna.api.model import Model
from puna.api.prompts import Prompt
from puna.api.requests import request_for
from puna.api.results import Completion, Update
from puna.api.stream import Stream
from puna.errors import CancelledError
from puna.options import GenerationOptions


class Hosted:
    def __init__(self, model: Model) -> None:
        self.model, self.prompts, self.traits = model, model._prompts, model._running().traits

    @property
    def adapters(self) -> Sequence[LoadedAdapter]:
        return self.model._running().adaptation.adapters

    def embedder(self, cancelled: Callable[[], bool], *, truncate: bool = False) -> Embedder:
        return Embedder(self.model._running(), self.prompts, truncate, cancelled)

    def prompt_tokens(self, prompt: Prompt, options: Mapping[str, Any]) -> list[int]:
        """Even if they do not fit in the context."""
        return self.prompts.prepare(prompt, GenerationOptions.from_keywords(options), seed=0).tokens


class Replies:
    """So many `choices` for each prompt, drawn together. If one is refused, none runs."""

    def __init__(
        self,
        model: Model,
        prompts: Sequence[Prompt],
        options: Mapping[str, Any],
        choices: int,
        cancelled: Callable[[], bool],
    ) -> None:
        settings, runtime = GenerationOptions.from_keywords(options), model._running()
        prepared = []
        for prompt in prompts:
            for choice in range(choices):
                if cancelled():
                    raise CancelledError("the request was cancelled")
                prepared.append(request_for(prompt, settings, model._prompts, runtime, model._draft, choice))
        self.options, self._engine = settings, runtime.engine
        self.prompts = [request.tokens.copy() for request, _ in prepared]  # One for each reply.
        self.finished: list[Completion] = []
        self._streams = [Stream(runtime.engine, *each, model._prompts.piece) for each in prepared]

    def results(self) -> list[Completion]:
        self.finished = [stream.result() for stream in self._streams]
        if any(each.finish_reason == "cancelled" for each in self.finished):
            raise CancelledError("the request was cancelled")
        return self.finished

    def updates(self) -> Iterator[Update]:
        unfinished = dict(enumerate(self._streams))
        for stream in self._streams:
            stream._request.watched = True
        while unfinished:
            self._engine.run_until(lambda: any(stream._has_news() for stream in unfinished.values()))
            for update in [each._update(index) for index, each in unfinished.items() if each._has_news()]:
                if update.completion is not None:
                    del unfinished[update.index]
                    self.finished.append(update.completion)
                yield update

    def cancel_one(self, index: int) -> None:
        self._streams[index].cancel()

    def cancel(self) -> None:
        for stream in self._streams:
            stream.cancel()
