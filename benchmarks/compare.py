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
from benchmarks.files import RANDOM, model_file
from tests.tiny_models import TOKENS

WORK = {
    "q4_k_m": Work("SmolLM2-1.7B", "Q4_K_M"),
    "q4_0": Work("SmolLM2-1.7B", "Q4_0"),
    "q8_0": Work("SmolLM2-1.7B", "Q8_0"),
    "deep": Work("SmolLM2-1.7B", "Q4_K_M", depth=4096),
    "batch": Work("SmolLM2-1.7B", "Q4_K_M", sequences=8),
    "moe": Work("Granite-1B-MoE", "Q4_K_M"),
    "small": Work("SmolLM2-135M", "Q8_0"),
}
FORMATS = "Q4_1 Q5_1 Q2_K Q3_K IQ4_NL IQ4_XS IQ3_S IQ3_XXS IQ2_XXS IQ2_XS IQ2_S IQ1_S IQ1_M MXFP4 TQ1_0 TQ2_0"
WORK |= {name.lower(): Work(RANDOM, name, vocabulary=len(TOKENS)) for name in FORMATS.split()}
ENGINES = {"puna": (PunaEngine,), "repacked": (LlamaEngine, True), "plain": (LlamaEngine, False)}

_engine = None


def _load(name, path, work, threads):
    global _engine
    kind, *settings = ENGINES[name]
    _engine = kind(path, work, threads, *settings)


def _turn(phase, seed):
    time.sleep(0.1)  # The last engine's threads may still be spinning.
    return getattr(_engine, phase)(seed)


def measure(work, threads, rounds):
    path, figures = model_file(work.model, work.file_type), {}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in ENGINES}
        for name, process in processes.items():
            process.submit(_load, name, path, work, threads).result()
        for phase in ["decode"] if work.sequences > 1 else ["prefill", "decode"]:
            speeds = {name: [] for name in ENGINES}
            for seed in range(1, rounds * (1 if phase == "prefill" else 2) + 1):
                for name, taken in speeds.items():
                    taken.append(processes[name].submit(_turn, phase, seed).result())
                other, peer = sorted(["repacked", "plain"], key=lambda name: median(speeds.get(name, [0])))
                if other in speeds and max(speeds[other]) < min(speeds[peer]) / 1.3:
                    del speeds[other]  # It is plainly the slower setting.
            ratio = median(ours / theirs for ours, theirs in zip(speeds["puna"], speeds[peer], strict=True))
            figures[phase] = {"puna": median(speeds["puna"]), "peer": median(speeds[peer]), "ratio": ratio}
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
    parser.add_argument("--rounds", type=int, default=3, help="of prefill; decode gets twice as many")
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
