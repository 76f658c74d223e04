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
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks.engines import LlamaEngine, PunaEngine, Work
from benchmarks.files import RANDOM, model_file
from puna.jit import host
from tests.designs import REALISTIC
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
WORK |= {name: Work(name, "Q4_K", vocabulary=len(TOKENS)) for name in REALISTIC}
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
            for seed in range(1, rounds + (1 if phase == "prefill" else 3)):
                for name, taken in speeds.items():
                    taken.append(processes[name].submit(_turn, phase, seed).result())
                other, peer = sorted(["repacked", "plain"], key=lambda name: median(speeds.get(name, [0])))
                if seed > 1 and other in speeds and max(speeds[other]) < min(speeds[peer]) / 1.3:
                    del speeds[other]  # It is plainly the slower setting.
            ratios = [ours / theirs for ours, theirs in zip(speeds["puna"], speeds[peer], strict=True)]
            figures[phase] = {
                "puna": median(speeds["puna"]),
                "peer": median(speeds[peer]),
                "setting": peer,
                "ratio": median(ratios),
                "ratios": sorted(ratios),
            }
    return figures


def describe(work):
    depth = f", after {work.depth:,} tokens" if work.depth else ""
    return f"{work.model} {work.file_type}{depth}" + (
        f", {work.sequences} sequences" if work.sequences > 1 else ""
    )


def columns(figure):
    if figure is None:
        return "| |"
    spread = f"{figure['ratios'][0]:.2f} to {figure['ratios'][-1]:.2f}"
    return f"{figure['puna']:.1f} | {figure['peer']:.1f} | **{figure['ratio']:.2f}** ({spread})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORK), help=f"any of {', '.join(WORK)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="of prefill; decode gets two more")
    parser.add_argument("--json", type=Path, help="also add the figures to this file")
    arguments = parser.parse_args()
    if not set(arguments.names) <= WORK.keys() or arguments.rounds < 1:
        parser.error(f"it takes at least one round, and names among {', '.join(WORK)}")
    results = json.loads(arguments.json.read_text()) if arguments.json and arguments.json.exists() else {}
    isa, peer = host.selected(), version("llama-cpp-python")
    print(
        f"{isa.cpu}, {arguments.threads} threads: Puna on {isa.name}, llama-cpp-python {peer} as built here\n"
    )
    print("| Work | Prefill: Puna | llama.cpp | Ratio | Decode: Puna | llama.cpp | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.names:
        label = describe(WORK[name])
        figures = results[label] = measure(WORK[name], arguments.threads, arguments.rounds)
        print(
            f"| {label} | {columns(figures.get('prefill'))} | {columns(figures.get('decode'))} |", flush=True
        )
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
