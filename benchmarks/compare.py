"""Puna's speed as a ratio to llama.cpp's: `python -m benchmarks.compare [NAME ...]`.

Each engine has a process of its own, and they take turns. llama.cpp runs with weight repacking on
and off, and the better of the two counts for each figure.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.engines import LlamaEngine, PunaEngine, Work
from benchmarks.files import model_file

WORK = {
    "q4_k_m": Work("SmolLM2-1.7B", "Q4_K_M"),
    "q4_0": Work("SmolLM2-1.7B", "Q4_0"),
    "q8_0": Work("SmolLM2-1.7B", "Q8_0"),
    "deep": Work("SmolLM2-1.7B", "Q4_K_M", depth=4096),
    "batch": Work("SmolLM2-1.7B", "Q4_K_M", sequences=8),
    "moe": Work("Granite-1B-MoE", "Q4_K_M"),
    "small": Work("SmolLM2-135M", "Q8_0"),
}
ENGINES = {"puna": (PunaEngine,), "repacked": (LlamaEngine, True), "plain": (LlamaEngine, False)}

_engine = None


def _load(name, path, work, threads):
    global _engine
    kind, *settings = ENGINES[name]
    _engine = kind(path, work, threads, *settings)


def _turn(phase, seed):
    time.sleep(0.3)  # The last engine's threads may still be spinning.
    return getattr(_engine, phase)(seed)


def measure(work, threads, rounds):
    path, figures = model_file(work.model, work.file_type), {}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in ENGINES}
        for name, process in processes.items():
            process.submit(_load, name, path, work, threads).result()
        for phase in ["decode"] if work.sequences > 1 else ["prefill", "decode"]:
            turns = [
                {name: process.submit(_turn, phase, seed).result() for name, process in processes.items()}
                for seed in range(1, rounds + 2)
            ][1:]  # The first round warms up.
            speeds = {name: median(turn[name] for turn in turns) for name in ENGINES}
            peer = max(["repacked", "plain"], key=speeds.get)
            ratio = median(turn["puna"] / turn[peer] for turn in turns)
            figures[phase] = {"puna": speeds["puna"], "peer": speeds[peer], "ratio": ratio}
    return figures


def describe(work):
    depth = f", after {work.depth:,} tokens" if work.depth else ""
    return f"{work.model} {work.file_type}{depth}" + (
        f", {work.sequences} sequences" if work.sequences > 1 else ""
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORK), help=f"any of {', '.join(WORK)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments, results = parser.parse_args(), {}
    print("| Work | Prefill: Puna | llama.cpp | ratio | Decode: Puna | llama.cpp | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.names:
        figures = results[describe(WORK[name])] = measure(WORK[name], arguments.threads, arguments.rounds)
        cells = [
            "{puna:.1f} | {peer:.1f} | **{ratio:.2f}**".format(**figures[phase])
            if phase in figures
            else " | | "
            for phase in ("prefill", "decode")
        ]
        print(f"| {describe(WORK[name])} | {' | '.join(cells)} |", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
