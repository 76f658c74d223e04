"""One timed turn of each engine. Both return tokens per second, with sampling included."""

import time
from dataclasses import dataclass

import numpy as np

PROMPT_TOKENS, SHORT_PROMPT_TOKENS, REPLY_TOKENS = 512, 8, 48


@dataclass(frozen=True)
class Work:
    model: str
    file_type: str
    depth: int = 0  # Tokens of context before those that are timed.
    sequences: int = 1

    @property
    def context(self):
        return self.depth + PROMPT_TOKENS + 64


def random_tokens(seed, count):
    return np.random.default_rng(seed).integers(1000, 40000, count).tolist()


class PunaEngine:
    def __init__(self, path, work, threads):
        import puna

        # With no vocabulary there is no end token, so every reply has its full length.
        overrides, cache_size = {"tokenizer.ggml.model": "none"}, work.context * (work.sequences + 1)
        self.model = puna.Model(
            path, threads=threads, context=work.context, cache_size=cache_size, overrides=overrides
        )
        self.work, self.prefix = work, random_tokens(0, work.depth)
        self.model.generate([*self.prefix, 0], max_tokens=1)

    def prefill(self, seed):
        prompt, began = self.prefix + random_tokens(seed, PROMPT_TOKENS), time.perf_counter()
        reply = self.model.generate(prompt, max_tokens=1)
        assert reply.usage.cached_tokens == self.work.depth
        return PROMPT_TOKENS / (time.perf_counter() - began)

    def decode(self, seed):
        prompts = [
            self.prefix + random_tokens([seed, n], SHORT_PROMPT_TOKENS) for n in range(self.work.sequences)
        ]
        replies = self.model.generate_many(prompts, max_tokens=REPLY_TOKENS + 1)
        return len(replies) * REPLY_TOKENS / max(reply.usage.generation_seconds for reply in replies)


class LlamaEngine:
    def __init__(self, path, work, threads, repack):
        from benchmarks.llama import Llama

        self.llama = Llama(
            path, context=work.context, threads=threads, sequences=work.sequences, repack=repack
        )
        self.work = work
        self.llama.decode(
            [(token, place, 0, False) for place, token in enumerate(random_tokens(0, work.depth))]
        )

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
        prompt, began = random_tokens(seed, PROMPT_TOKENS), time.perf_counter()
        self._read([prompt])
        return PROMPT_TOKENS / (time.perf_counter() - began)

    def decode(self, seed):
        tokens = self._read(
            [random_tokens([seed, n], SHORT_PROMPT_TOKENS) for n in range(self.work.sequences)]
        )
        first, began = self.work.depth + SHORT_PROMPT_TOKENS, time.perf_counter()
        for position in range(first, first + REPLY_TOKENS):
            self.llama.decode([(token, position, sequence, True) for sequence, token in enumerate(tokens)])
            tokens = [self.llama.sample(sequence) for sequence in range(len(tokens))]
        return len(tokens) * REPLY_TOKENS / (time.perf_counter() - began)
