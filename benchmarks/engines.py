"""One timed turn of each engine. Both return tokens per second, with sampling included."""

import time
from dataclasses import dataclass

import numpy as np

PROMPT_TOKENS, SHORT_PROMPT_TOKENS, REPLY_TOKENS, WARM_UP_TOKENS = 512, 8, 32, 64


@dataclass(frozen=True)
class Work:
    model: str
    file_type: str
    depth: int = 0  # Tokens of context before those that are timed.
    sequences: int = 1
    vocabulary: int = 49152
    lora: tuple = ()  # Pairs of an adapter's path and its scale.

    @property
    def context(self):
        return self.depth + PROMPT_TOKENS + 64

    def tokens(self, seed, count):
        return np.random.default_rng(seed).integers(0, self.vocabulary, count).tolist()


class PunaEngine:
    def __init__(self, path, work, threads):
        import puna

        # With no vocabulary there is no end token, so every reply has its full length.
        overrides, cache_size = {"tokenizer.ggml.model": "none"}, work.context * (work.sequences + 1)
        self.model = puna.Model(
            path,
            threads=threads,
            context=work.context,
            cache_size=cache_size,
            overrides=overrides,
            lora=work.lora,
        )
        self.work, self.prefix = work, work.tokens(0, work.depth)
        self.model.generate(self.prefix + work.tokens(0, WARM_UP_TOKENS), max_tokens=4)

    def prefill(self, seed):
        prompt, began = self.prefix + self.work.tokens(seed, PROMPT_TOKENS), time.perf_counter()
        reply = self.model.generate(prompt, max_tokens=1)
        assert reply.usage.cached_tokens == self.work.depth
        return PROMPT_TOKENS / (time.perf_counter() - began)

    def decode(self, seed):
        prompts = [
            self.prefix + self.work.tokens([seed, n], SHORT_PROMPT_TOKENS) for n in range(self.work.sequences)
        ]
        replies = self.model.generate_many(prompts, max_tokens=REPLY_TOKENS + 1, lookup=False)
        return len(replies) * REPLY_TOKENS / max(reply.usage.generation_seconds for reply in replies)


class LlamaEngine:
    def __init__(self, path, work, threads, repack):
        from benchmarks.llama import Llama

        self.llama = Llama(
            path, context=work.context, threads=threads, sequences=work.sequences, repack=repack
        )
        self.work = work
        if work.lora:
            self.llama.adapt(work.lora)
        if work.depth:  # Reading it takes llama.cpp minutes, so that is done once for both settings.
            self.llama.read_or_restore(work.tokens(0, work.depth), path.with_suffix(f".{work.depth}.state"))
        self._reply(self._read([work.tokens(0, WARM_UP_TOKENS)]), WARM_UP_TOKENS, 3)

    def _read(self, prompts):
        self.llama.forget(self.work.depth)
        self.llama.decode([
            (token, self.work.depth + place, sequence, place == len(prompt) - 1)
            for sequence, prompt in enumerate(prompts)
            for place, token in enumerate(prompt)
        ])  # fmt: skip
        return [
            self.llama.sample((sequence + 1) * len(prompt) - 1) for sequence, prompt in enumerate(prompts)
        ]

    def prefill(self, seed):
        prompt, began = self.work.tokens(seed, PROMPT_TOKENS), time.perf_counter()
        self._read([prompt])
        return PROMPT_TOKENS / (time.perf_counter() - began)

    def decode(self, seed):
        tokens = self._read(
            [self.work.tokens([seed, n], SHORT_PROMPT_TOKENS) for n in range(self.work.sequences)]
        )
        began = time.perf_counter()
        self._reply(tokens, SHORT_PROMPT_TOKENS, REPLY_TOKENS)
        return len(tokens) * REPLY_TOKENS / (time.perf_counter() - began)

    def _reply(self, tokens, prompt_length, count):
        first = self.work.depth + prompt_length
        for position in range(first, first + count):
            self.llama.decode([(token, position, sequence, True) for sequence, token in enumerate(tokens)])
            tokens = [self.llama.sample(sequence) for sequence in range(len(tokens))]
