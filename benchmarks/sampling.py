"""Prints the figures in docs/sampling.md: python -m benchmarks.sampling MODEL.gguf"""

import statistics
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import puna
from benchmarks.llama_samplers import LlamaChain
from puna.formats.reader import read_gguf
from puna.jit import host
from puna.options import GenerationOptions
from puna.sampling.logits import logprobs
from puna.sampling.sampler import Sampler
from puna.tokenizers import load_tokenizer
from tests.sampling.harness import candidates, options_of

SIZE, HISTORY, ROWS = 128_256, 4096, 200
OFF = {"top_k": 0, "top_p": 1, "min_p": 0}
CHAINS = {
    "Default": {},
    "Greedy": {"temperature": 0},
    "Default, with penalties over 64 tokens": {"repeat_penalty": 1.1, "frequency_penalty": 0.1},
    "Default, with DRY over 64 tokens": {"dry_multiplier": 0.8},
    "Default, with DRY over 4,096 tokens": {"dry_multiplier": 0.8, "dry_penalty_last_n": -1},
    "Default, with `top_k=0`": {"top_k": 0},
    "Default, with `top_k=1000`": {"top_k": 1000},
    "Temperature alone": OFF,
    "Min-p and temperature": OFF | {"min_p": 0.05},
    "Top-n-sigma and temperature": OFF | {"top_n_sigma": 1},
    "Typical and temperature": OFF | {"typical_p": 0.9},
    "Mirostat 1": {"mirostat": 1},
    "Mirostat 2": {"mirostat": 2},
}
COMPARED = {
    "Default": {"top_k": 40, "top_p": 0.95, "min_p": 0.05},
    "Default, with `top_k=0`": {"top_p": 0.95, "min_p": 0.05},
    "`top_p=0.95` alone": {"top_p": 0.95},
    "`typical_p=0.9` alone": {"typical_p": 0.9},
}
_ballast = np.zeros(2**26, np.uint8)


def widened(rows):
    """A model's rows, filled up to SIZE with logits drawn from all but their best 1,000."""
    rng = np.random.default_rng(0)
    return [np.concatenate([row, rng.choice(np.sort(row)[:-1000], SIZE - len(row))]) for row in rows]


def median_ms(rows, load, work, *, cold):
    """A model's step empties the caches and then writes the logits, which is what `cold` imitates."""
    seconds = []
    for output, row in enumerate(rows):
        if cold:
            _ballast[::64] += 1
        load(row)
        start = time.perf_counter()
        work(output)
        seconds.append(time.perf_counter() - start)
    return f"{statistics.median(seconds) * 1000:.3f}"


def print_agreement(rows):
    print("| Chain | Rows that differ | Most probability in dispute |\n|---|--:|--:|")
    probabilities = np.exp(rows - np.logaddexp.reduce(np.float64(rows), axis=1, keepdims=True))
    for label, settings in COMPARED.items():
        with LlamaChain(options_of(**settings), rows.shape[1]) as chain:
            disputed = [list(candidates(row, **settings).keys() ^ chain.candidates(row)) for row in rows]
        most = max(row[tokens].sum() for row, tokens in zip(probabilities, disputed, strict=True))
        print(f"| {label} | {sum(map(bool, disputed))} | {most:.2%} |")


def print_times(rows, tokens, tokenizer):
    isa, logits = host.selected(), np.empty(SIZE, np.float32)

    def report(label, work, theirs="–"):
        ours = [
            median_ms(rows, lambda row: np.copyto(logits, row), work, cold=cold) for cold in (False, True)
        ]
        print(f"| {label} | {' | '.join(ours)} | {theirs} |")

    def sampling(options, allowed=None):
        sampler = Sampler(options, SIZE, isa, tokenizer)
        return lambda output: sampler.sample(logits, tokens, output, allowed)

    print("| Chain | Warm | Cold | llama.cpp, warm |\n|---|--:|--:|--:|")
    for label, settings in CHAINS.items():
        options = GenerationOptions(seed=0, **settings)
        with LlamaChain(options, SIZE, draws=True, history=HISTORY) as chain:
            chain.accept(tokens)
            report(label, sampling(options), median_ms(rows, chain.load, lambda _: chain.apply(), cold=False))
    report("Tail-free and temperature", sampling(GenerationOptions(seed=0, tfs_z=0.95, **OFF)))
    for share in (0.001, 0.9):
        mask = np.packbits(np.random.default_rng(0).random(SIZE) < share).view(np.int32)
        report(f"Default, under a mask that allows {share:.1%}", sampling(GenerationOptions(seed=0), mask))
    report("Logprobs, with 20 alternatives", lambda _: logprobs(logits, 0, 20, isa))


def main(path):
    with puna.Model(path) as model:
        tokens = model.tokenize("".join(topics.values())[: 10 * HISTORY])[:HISTORY]
        rows = model.logits(tokens[:ROWS])
    print_agreement(rows)
    print_times(widened(rows), tokens, load_tokenizer(read_gguf(path).metadata))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
