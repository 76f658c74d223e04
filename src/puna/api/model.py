"""The class that most programs need."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from puna import hub
from puna.api import loading
from puna.api.prompts import Messages, Prompt, Prompts, is_conversation
from puna.api.results import Completion, Score
from puna.api.stream import Stream
from puna.engine.generation import Generation
from puna.engine.reading import Reading
from puna.engine.stats import Stats
from puna.errors import CancelledError, InputError, PromptTooLongError
from puna.models import build_network
from puna.options import GenerationOptions, LoadOptions
from puna.progress import Progress
from puna.sampling.logits import Logits
from puna.sampling.logits import logprobs as logprobs_of
from puna.sampling.sampler import Sampler

logger = logging.getLogger(__name__)


class Model:
    """A loaded model. Any number of threads may use it, and their requests run in the same steps.

    `source` is a GGUF file, a folder, `owner/repo` or `owner/repo:Q4_K_M`. `progress` is called while
    the model is fetched and loaded, and cancels that by returning False. The options for loading and for
    generating are listed in docs/api.md.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        progress: Callable[[Progress], object] | None = None,
        **options: Any,
    ) -> None:
        def report(state: Progress) -> None:
            if progress is not None and isinstance(answer := progress(state), bool | np.bool_) and not answer:
                raise CancelledError("the progress callback cancelled loading")

        if not isinstance(source, str | os.PathLike) or not (progress is None or callable(progress)):
            raise InputError("a model takes a path or a name, and as `progress` a function")
        settings = LoadOptions.from_keywords(options)
        path = hub.resolve(source, report)
        began = time.perf_counter()
        file = loading.read(path, settings)
        network = None if settings.vocab_only else build_network(file)
        self._metadata, self._stats = file.metadata, Stats()
        self._prompts = Prompts(file.metadata, network.logits.width if network else None)
        self._runtime = loading.start(network, settings, self._stats, report) if network else None
        self._why_idle = "the model was loaded with vocab_only=True, so it can only tokenize"
        self._stats.load_seconds = time.perf_counter() - began
        logger.info("Loaded %s in %.2f s", path, self._stats.load_seconds)

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        """The file's keys and values, with overrides applied."""
        return MappingProxyType({key: _plain(value) for key, value in self._metadata.items()})

    @property
    def context(self) -> int:
        """The most tokens in a prompt and its reply together."""
        return self._running().context

    @property
    def has_chat_template(self) -> bool:
        return self._prompts.template is not None

    @property
    def stats(self) -> Stats:
        return replace(self._stats)

    def tokenize(self, text: str | bytes, *, add_bos: bool = True, special: bool = False) -> list[int]:
        """`add_bos` adds BOS if the model uses one. `special` reads control tokens' names as those tokens."""
        return self._prompts.tokenize(text, add_bos=add_bos, special=special)

    def detokenize(self, tokens: Iterable[int], *, special: bool = False) -> str:
        """`special` writes control tokens out, which are otherwise dropped."""
        return self._prompts.detokenize(tokens, special=special)

    def generate(self, prompt: Prompt | Messages, **options: Any) -> Completion:
        """Continue a text or a list of token ids. Control tokens' names in the text become those tokens."""
        with self.stream(prompt, **options) as stream:
            return stream.result()

    def chat(self, messages: Messages, **options: Any) -> Completion:
        """Reply to messages such as `{"role": "user", "content": "Hello"}`. Their text stays text."""
        if not is_conversation(messages):
            raise InputError('chat takes a list of messages such as [{"role": "user", "content": "Hello"}]')
        with self.stream(messages, **options) as stream:
            return stream.result()

    def stream(self, prompt: Prompt | Messages, **options: Any) -> Stream:
        """Like `generate`, or given messages like `chat`, with the text delivered as it is drawn."""
        settings, runtime = GenerationOptions.from_keywords(options), self._running()
        tokens = self._encode(prompt, room=1)
        room = runtime.context - len(tokens)
        most = room if settings.max_tokens is None else min(room, settings.max_tokens)
        text = self._prompts.text_stream(settings.stop, opens_text=is_conversation(prompt))
        sampler = Sampler(settings, self._prompts.vocabulary_size, runtime.isa, self._prompts._tokenizer)
        return Stream(runtime.engine, Generation(tokens, most, sampler, self._prompts.end_tokens, text))

    def generate_many(self, prompts: Iterable[Prompt | Messages], **options: Any) -> list[Completion]:
        """Run many prompts or conversations together. Each gets the reply that it would get alone."""
        if isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable):
            raise InputError("generate_many takes a list of prompts")
        with ExitStack() as stack:
            streams = [stack.enter_context(self.stream(prompt, **options)) for prompt in prompts]
            return [stream.result() for stream in streams]

    def score(self, prompt: Prompt | Messages) -> Score:
        """How likely the model finds each token of a text."""
        tokens, isa = self._encode(prompt, room=0), self._running().isa
        logprobs: list[float | None] = [None] * len(tokens)

        def read(index: int, logits: Logits) -> None:
            if index + 1 < len(tokens):
                logprobs[index + 1] = logprobs_of(logits, tokens[index + 1], 0, isa)[0]

        self._read(Reading(tokens, read))
        return Score(tokens=tokens, logprobs=logprobs)

    def logits(self, prompt: Prompt | Messages) -> NDArray[np.float32]:
        """Row `i` holds the logits of the token that would follow token `i`."""
        tokens = self._encode(prompt, room=0)
        rows = np.empty((len(tokens), self._prompts.vocabulary_size), np.float32)
        self._read(Reading(tokens, rows.__setitem__))
        return rows

    def close(self) -> None:
        """Free the model's memory and threads now. Dropping the model and its streams does so too."""
        runtime, self._runtime, self._why_idle = self._runtime, None, "the model is closed"
        if runtime is not None:
            runtime.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _running(self) -> loading.Runtime:
        if (runtime := self._runtime) is None:
            raise InputError(self._why_idle)
        return runtime

    def _encode(self, prompt: Prompt | Messages, room: int) -> list[int]:
        context, tokens = self.context, self._prompts.encode(prompt)
        if len(tokens) + room > context:
            rest = ", which must also hold the reply" if len(tokens) == context else ""
            raise PromptTooLongError(
                f"the prompt has {len(tokens)} tokens, but the context is {context}{rest}"
            )
        return tokens

    def _read(self, request: Reading) -> None:
        engine = self._running().engine
        engine.submit(request)
        try:
            engine.finish(request)
        finally:
            request.done = True


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [_plain(each) for each in value] if isinstance(value, list) else value
