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
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from puna import hub
from puna.api import loading
from puna.api.embedding import Embedder, Text
from puna.api.prompts import Messages, Prompt, Prompts, is_conversation
from puna.api.requests import request_for
from puna.api.results import CacheView, Completion, Ranked, Score
from puna.api.sequence import Sequence
from puna.api.stream import Stream
from puna.engine.diffusion_passes import WholeReading
from puna.engine.reading import Reading
from puna.engine.stats import Stats
from puna.errors import InputError
from puna.graph.batch import PAGE_TOKENS
from puna.models import build_network
from puna.models.network import Pooling
from puna.options import GenerationOptions, LoadOptions
from puna.options.adapting import Scales
from puna.progress import Progress, reporter_for
from puna.sampling.logits import Logits, logprobs
from puna.tokenizers import SpecialTokens

logger = logging.getLogger(__name__)


class Model:
    """A loaded model. Any number of threads may use it, and their requests run in the same steps.

    `source` is a GGUF file, a folder, `owner/repo` or `owner/repo:Q4_K_M`, and so is `draft_model`, a
    smaller one that guesses ahead. `progress` is called while they are fetched and loaded, and cancels
    that by returning False. The options for loading and for generating are listed in docs/api.md.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        draft_model: str | os.PathLike[str] | None = None,
        progress: Callable[[Progress], object] | None = None,
        **options: Any,
    ) -> None:
        sources = [source] if draft_model is None else [source, draft_model]
        if not all(isinstance(each, str | os.PathLike) for each in sources) or not (
            progress is None or callable(progress)
        ):
            raise InputError("a model takes a path or a name, and as `progress` a function")
        settings, report = LoadOptions.from_keywords(options), reporter_for(progress, "loading")
        path, *draft_paths = (hub.resolve(each, report) for each in sources)
        began = time.perf_counter()
        file = loading.read(path, settings)
        network = None if settings.vocab_only else build_network(file)
        self._metadata, self._stats = file.metadata, Stats()
        self._prompts = Prompts(file.metadata, network.traits.vocabulary_size if network else None)
        if network and draft_paths:
            network.traits.require_generation()
            network.traits.require_one_stack("draft model")
        draft = loading.read_draft(draft_paths[0], file, settings) if draft_paths else None
        self._runtime = loading.start(file, network, settings, self._stats, report) if network else None
        self._draft = None
        if draft and self._runtime:
            settings = replace(settings, context=None, cache_size=self.context)
            settings = replace(settings, lora=(), control_vectors=(), control_vector_layers=None)
            self._draft = loading.start(*draft, settings, Stats(), report)
        self._sequences: WeakSet[Sequence] = WeakSet()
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
        return self._prompts.tokenizer is not None and self._prompts.chat.has_template

    @property
    def special_tokens(self) -> SpecialTokens:
        return self._prompts.tokenizer.special if self._prompts.tokenizer else SpecialTokens()

    @property
    def cache(self) -> CacheView:
        """Who holds the KV cache's pages at this moment."""
        holders, remembered = self._running().engine.occupancy()
        return CacheView(page_tokens=PAGE_TOKENS, holders=holders, remembered=remembered)

    @property
    def stats(self) -> Stats:
        return replace(self._stats)

    def tokenize(
        self, text: str | bytes, *, add_bos: bool = True, add_eos: bool = False, special: bool = False
    ) -> list[int]:
        """BOS and EOS are added only if the model uses them. `special` reads control tokens' names."""
        return self._prompts.with_vocabulary().encode(text, add_bos=add_bos, add_eos=add_eos, special=special)

    def detokenize(self, tokens: Iterable[int], *, special: bool = False) -> str:
        """`special` writes control tokens out, which are otherwise dropped."""
        return self._prompts.detokenize(tokens, special=special)

    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        """Continue a text or a list of token ids. Control tokens' names in the text become those tokens."""
        with self.stream(prompt, **options) as stream:
            return stream.result()

    def chat(self, messages: Messages, **options: Any) -> Completion:
        """Reply to messages such as `{"role": "user", "content": "Hello"}`. Their text stays text."""
        if not is_conversation(messages):
            raise InputError('chat takes a list of messages such as [{"role": "user", "content": "Hello"}]')
        with self.stream(messages, **options) as stream:
            return stream.result()

    def stream(self, prompt: Prompt, *, sequence: Sequence | None = None, **options: Any) -> Stream:
        """Like `generate`, or given messages like `chat`, with the text delivered as it is drawn."""
        settings, runtime = GenerationOptions.from_keywords(options), self._running()
        if sequence is not None and not (isinstance(sequence, Sequence) and sequence in self._sequences):
            raise InputError("sequence must come from this model's sequence()")
        history = None if sequence is None else sequence._history
        request, reader = request_for(prompt, settings, self._prompts, runtime, self._draft, history=history)
        if sequence is not None:
            sequence._claim(request)
        return Stream(runtime.engine, request, reader, self._prompts.piece)

    def generate_many(self, prompts: Iterable[Prompt], **options: Any) -> list[Completion]:
        """Run many prompts or conversations together. Each gets the reply that it would get alone."""
        if isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable):
            raise InputError("generate_many takes a list of prompts")
        with ExitStack() as stack:
            streams = [stack.enter_context(self.stream(prompt, **options)) for prompt in prompts]
            return [stream.result() for stream in streams]

    def score(self, prompt: Prompt) -> Score:
        """How likely the model finds each token of a text."""
        isa, tokens = self._generating().isa, self._encode(prompt)
        scores: list[float | None] = [None] * len(tokens)

        def read(index: int, logits: Logits) -> None:
            if index + 1 < len(tokens):
                scores[index + 1], _ = logprobs(logits, tokens[index + 1], 0, isa)

        self._running().engine.run(Reading(tokens, read))
        return Score(tokens=tokens, logprobs=scores)

    def logits(self, prompt: Prompt) -> NDArray[np.float32]:
        """Row `i` holds the logits of the token that would follow token `i`, or in LLaDA take its place."""
        tokens, runtime = self._encode(prompt), self._running()
        rows = np.empty((len(tokens), self._prompts.vocabulary_size), np.float32)
        if runtime.traits.masking is None:
            runtime.engine.run(Reading(tokens, rows.__setitem__))
        else:
            runtime.engine.run(WholeReading(tokens, rows, runtime.plan.max_outputs))
        return rows

    def embed(
        self,
        texts: str | Iterable[Text],
        *,
        pooling: Pooling | None = None,
        normalize: bool = True,
        truncate: bool = False,
    ) -> Any:
        """A float32 vector for a text, or a matrix with a row for each of many texts or lists of ids.

        With `pooling="none"` a text gives a row for each token, and many texts a list of such matrices.
        """
        embedder = Embedder(self._running(), self._prompts, truncate)
        if isinstance(texts, str):
            return embedder.embed([texts], pooling, normalize)[0]
        return embedder.embed(texts, pooling, normalize)

    def rerank(self, query: str, documents: Iterable[str], *, truncate: bool = False) -> list[Ranked]:
        """The documents as a cross-encoder scores them for the query, best first."""
        return Embedder(self._running(), self._prompts, truncate).rerank(query, documents)

    def sequence(self, *, lora_scales: Scales | None = None) -> Sequence:
        """An empty sequence. Pass it to `generate` and the others, and it keeps the prompt and the reply.

        All its tokens are read under the same scales of the adapters.
        """
        self._generating().traits.require_one_stack("sequences to keep, edit or save")
        self._sequences.add(sequence := Sequence(self, self._running().adaptation.scales(lora_scales)))
        return sequence

    def close(self) -> None:
        """Free the model's memory and threads now. So does dropping it, its streams and its sequences."""
        runtimes, self._why_idle = [self._runtime, self._draft], "the model is closed"
        self._runtime = self._draft = None
        for runtime in filter(None, runtimes):
            runtime.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _running(self) -> loading.Runtime:
        if (runtime := self._runtime) is None:
            raise InputError(self._why_idle)
        return runtime

    def _generating(self) -> loading.Runtime:
        (runtime := self._running()).traits.require_generation()
        return runtime

    def _encode(self, prompt: Prompt) -> list[int]:
        if (runtime := self._running()).traits.masking is None:
            runtime.traits.require_generation()
        runtime.traits.require_one_stack("logits for a prompt's tokens")
        return runtime.within_context(self._prompts.prepare(prompt, GenerationOptions(), 0).tokens, room=0)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [_plain(each) for each in value] if isinstance(value, list) else value
