"""An encoder-decoder's speed as a ratio to llama.cpp's: `python -m benchmarks.encoder_decoder`.

Each engine has a process of its own, and they take turns. llama.cpp runs with flash attention and weight
repacking on and off, and its best setting counts for each figure. Encoding lasts until the first token.
"""

import argparse
import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import product
from statistics import median

from benchmarks.compare import columns
from benchmarks.files import ENCODER_DECODERS, model_file

PROMPT_LENGTHS, REPLY_LENGTH = (32, 512), 48
START, EOS, WORDS = 0, 1, range(3, 32000)
PEER_SETTINGS = list(product([True, False], repeat=2))


@cache
def loaded(path, threads, peer):
    if peer is None:
        import puna

        return puna.Model(path, threads=threads)
    from benchmarks.llama import Llama

    return Llama(path, context=512, threads=threads, flash=peer[0], repack=peer[1])


def puna_reply(model, prompt):
    """Gives the seconds from the first token to the last."""
    reply = model.generate(prompt, max_tokens=REPLY_LENGTH, ignore_eos=True, lookup=False, seed=0)
    return reply.usage.generation_seconds


def llama_reply(llama, prompt):
    llama.forget()
    llama.encode(prompt)
    token, times = START, []
    for position in range(REPLY_LENGTH):
        llama.decode([(token, position, 0, True)])
        token = llama.sample(0)
        times.append(time.perf_counter())
    return times[-1] - times[0]


def speeds(path, threads, peer, length):
    engine, prompt = loaded(path, threads, peer), [*random.Random(0).choices(WORDS, k=length - 1), EOS]
    time.sleep(0.1)  # The last engine's threads may still be spinning.
    began = time.perf_counter()
    decoding = (puna_reply if peer is None else llama_reply)(engine, prompt)
    return length / (time.perf_counter() - began - decoding), (REPLY_LENGTH - 1) / decoding


def figure(rounds, phase):
    ours, *peers = ([each[phase] for each in turns] for turns in zip(*rounds, strict=True))
    best = max(peers, key=median)
    ratios = sorted(own / other for own, other in zip(ours, best, strict=True))
    return columns({"puna": median(ours), "peer": median(best), "ratio": median(ratios), "ratios": ratios})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="Flan-T5-small", choices=ENCODER_DECODERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    arguments = parser.parse_args()
    path, spawn = model_file(arguments.model, "Q8_0"), multiprocessing.get_context("spawn")
    print("| Work | Encoding: Puna | llama.cpp | Ratio | Decoding: Puna | llama.cpp | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with ExitStack() as stack:
        processes = {
            each: stack.enter_context(ProcessPoolExecutor(1, spawn)) for each in [None, *PEER_SETTINGS]
        }
        for length in PROMPT_LENGTHS:
            _, *rounds = (
                [
                    each.submit(speeds, path, arguments.threads, peer, length).result()
                    for peer, each in processes.items()
                ]
                for _ in range(1 + arguments.rounds)
            )
            label = f"{arguments.model} Q8_0, a prompt of {length}"
            print(f"| {label} | {figure(rounds, 0)} | {figure(rounds, 1)} |", flush=True)


if __name__ == "__main__":
    main()
