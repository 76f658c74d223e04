"""What a LoRA adapter of all layers' matrices costs, beside llama.cpp with the same file."""

import argparse
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.engines import LlamaEngine, PunaEngine, Work
from benchmarks.files import model_file
from tests.tiny_adapters import write_random_adapter


def speeds(path, work, threads, rounds):
    """Tokens per second of prefill and of decode, by engine. The engines take turns."""
    engines = {
        "Puna": PunaEngine(path, work, threads),
        "llama.cpp": LlamaEngine(path, work, threads, repack=True),
        "llama.cpp, not repacked": LlamaEngine(path, work, threads, repack=False),
    }
    turns = {name: [] for name in engines}
    for seed in range(1, rounds + 1):
        for name, engine in engines.items():
            turns[name].append((engine.prefill(seed), engine.decode(seed)))
    engines.pop("Puna").model.close()
    for engine in engines.values():
        engine.llama.__exit__()
    return {name: [median(each) for each in zip(*own, strict=True)] for name, own in turns.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="SmolLM2-1.7B")
    parser.add_argument("type", nargs="?", default="Q4_K_M")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()

    path = model_file(asked.model, asked.type)
    print("| Adapter | Engine | Prefill, tokens/s | Decode, tokens/s |\n|---|---|---|---|")
    with TemporaryDirectory() as folder:
        adapter = write_random_adapter(Path(folder, "lora.gguf"), path, asked.rank, alpha=0.1)
        cases = {"None": (), f"Rank {asked.rank}": ((adapter, 1),), "Loaded, at 0": ((adapter, 0),)}
        for case, lora in cases.items():
            work = Work(asked.model, asked.type, lora=lora)
            for engine, (prefill, decode) in speeds(path, work, asked.threads, asked.rounds).items():
                print(f"| {case} | {engine} | {prefill:.1f} | {decode:.1f} |", flush=True)


if __name__ == "__main__":
    main()
