"""The time of a step of diffusion, beside llama.cpp's: `python -m benchmarks.diffusion [NAME ...]`.

The engines take turns as in compare.py. Each fills a reply in equal steps, and proposes a token for
every mask. llama.cpp is driven as its example drives it, with logits for all of the text.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import median

import numpy as np

from benchmarks.files import FOLDER, path_of
from puna.paths import written_whole
from tests.designs.diffusion import MASK, STEPPED
from tests.tiny_models import TOKENS

PROMPT_TOKENS, PLACES, STEPS = 64, 128, 2


class PunaEngine:
    def __init__(self, path, threads):
        import puna

        self.model = puna.Model(path, threads=threads, context=512)

    def fill(self, prompt):
        options = {"diffusion_steps": STEPS, "diffusion_block_length": PLACES, "ignore_eos": True}
        self.model.generate(prompt, max_tokens=PLACES, **options)


class LlamaEngine:
    def __init__(self, path, threads, repack):
        from benchmarks.llama import Llama

        self.llama = Llama(path, context=512, threads=threads, repack=repack)

    def fill(self, prompt):
        """The order of places costs next to nothing, so it is simply left to right."""
        text, share = prompt + [MASK] * PLACES, PLACES // STEPS
        for first in range(len(prompt), len(text), share):
            self.llama.decode([(token, position, 0, True) for position, token in enumerate(text)])
            text[first : first + share] = [self.llama.sample(row) for row in range(first, len(text))][:share]


ENGINES = {"puna": (PunaEngine,), "repacked": (LlamaEngine, True), "plain": (LlamaEngine, False)}
_engine = None


def _load(name, path, threads):
    global _engine
    kind, *settings = ENGINES[name]
    _engine = kind(path, threads, *settings)


def _turn(seed):
    time.sleep(0.1)  # The last engine's threads may still be spinning.
    prompt = np.random.default_rng(seed).integers(MASK + 1, len(TOKENS), PROMPT_TOKENS).tolist()
    began = time.perf_counter()
    _engine.fill(prompt)
    return (time.perf_counter() - began) / STEPS


def model_file(name):
    if not (path := path_of(name, "Q4_K")).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as partial:
            STEPPED[name].write(partial, "Q4_K")
    return path


def measure(path, threads, rounds):
    """Seconds for a step in each round: Puna's, and llama.cpp's in its better setting."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in ENGINES}
        for name, process in processes.items():
            process.submit(_load, name, path, threads).result()
        turns = [
            [each.submit(_turn, seed).result() for each in processes.values()] for seed in range(rounds + 1)
        ]
    ours, *theirs = zip(*turns[1:], strict=True)  # The first round warms up.
    return ours, min(theirs, key=median)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(STEPPED), help=f"any of {', '.join(STEPPED)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not set(arguments.names) <= STEPPED.keys() or arguments.rounds < 1:
        parser.error(f"it takes at least one round, and names among {', '.join(STEPPED)}")
    print("| Model | A step, ms: Puna | llama.cpp | Ratio of speeds |\n|---|--:|--:|--:|")
    for name in arguments.names:
        ours, theirs = measure(model_file(name), arguments.threads, arguments.rounds)
        ratios = sorted(peer / own for own, peer in zip(ours, theirs, strict=True))
        ratio = f"**{median(ratios):.2f}** ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(
            f"| {name} Q4_K | {median(ours) * 1000:.0f} | {median(theirs) * 1000:.0f} | {ratio} |", flush=True
        )


if __name__ == "__main__":
    main()
