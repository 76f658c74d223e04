"""Texts embedded in a second, beside llama-cpp-python on the same file: `python -m benchmarks.embeddings`."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pydoc_data.topics import topics
from statistics import median

from benchmarks.files import model_file

THREADS, ROUNDS = 2, 5
WORDS = " ".join(topics.values()).split()
WORK = {"10 words": (10, 256), "100 words": (100, 32)}  # Words in a text, and texts.
PEER_SETTINGS = [{"flash_attn": flash, "n_batch": size} for flash in (False, True) for size in (256, 512)]


@cache
def embedder(path, peer):
    if peer is None:
        import puna

        return puna.Model(path, threads=THREADS).embed
    import llama_cpp

    threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
    return llama_cpp.Llama(str(path), embedding=True, verbose=False, **threads, **PEER_SETTINGS[peer]).embed


def speed(path, peer, length, count):
    embed = embedder(path, peer)
    texts = [" ".join(WORDS[start : start + length]) for start in range(0, length * count, length)]
    time.sleep(0.1)  # The last engine's threads may still be spinning.
    began = time.perf_counter()
    embed(texts)
    return count / (time.perf_counter() - began)


def main():
    print("| File | Text | Puna | llama-cpp-python | Ratio |\n|---|---|--:|--:|--:|")
    spawn, engines = multiprocessing.get_context("spawn"), [None, *range(len(PEER_SETTINGS))]
    for file_type in ("F16", "Q8_0"):
        path = model_file("MiniLM-L6", file_type)
        with ExitStack() as stack:
            processes = {each: stack.enter_context(ProcessPoolExecutor(1, spawn)) for each in engines}
            for label, work in WORK.items():
                rounds = [
                    [process.submit(speed, path, each, *work).result() for each, process in processes.items()]
                    for _ in range(1 + ROUNDS)
                ]
                ours, *peers = zip(*rounds[1:], strict=True)
                best = max(peers, key=median)
                ratios = sorted(own / other for own, other in zip(ours, best, strict=True))
                spread = f"**{median(ratios):.2f}** ({ratios[0]:.2f} to {ratios[-1]:.2f})"
                print(
                    f"| {file_type} | {label} | {median(ours):.0f} | {median(best):.0f} | {spread} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
