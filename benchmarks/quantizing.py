"""Quantizing beside llama.cpp: time, size, and KL divergence from F16 with llama.cpp running every file."""

import argparse
import time
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import numpy as np

import puna
from benchmarks import llama
from benchmarks.files import FOLDER, model_file
from puna import workshop

CHUNK = 256
TEXT = " ".join(" ".join(dict.fromkeys(topics.values())).split())  # Python's manual, which is always at hand.


def importance_file(model, source, threads):
    """From the second half of the text. Divergence is measured on the first."""
    if not (path := FOLDER / f"{model}.imatrix.gguf").exists():
        with TemporaryDirectory() as folder:
            (text := Path(folder) / "text").write_text(TEXT[len(TEXT) // 2 :], encoding="utf-8")
            workshop.imatrix(source, text, path, chunks=4, threads=threads)
    return path


def log_probabilities(path, chunks, threads):
    with llama.Llama(path, context=CHUNK, threads=threads) as model:
        logits = np.concatenate([model.logits(chunk)[CHUNK // 8 :] for chunk in chunks])
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def ours(source, output, file_type, imatrix, threads):
    workshop.quantize(source, output, file_type, imatrix=imatrix, threads=threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="Granite-1B-MoE")
    parser.add_argument(
        "types",
        nargs="*",
        default=["Q4_K_M", "Q3_K_M+", "IQ2_XXS+"],
        help="A + asks for an importance matrix.",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chunks", type=int, default=4, help=f"Of {CHUNK} tokens, to measure divergence on.")
    asked = parser.parse_args()

    source = model_file(asked.model, "F16")
    with puna.Model(source, vocab_only=True) as model:
        tokens = list(model.tokenize(TEXT[: len(TEXT) // 2]))
    starts = np.linspace(0, len(tokens) - CHUNK, asked.chunks, dtype=int)
    chunks = [tokens[start : start + CHUNK] for start in starts]
    exact = log_probabilities(
        source, chunks, asked.threads
    )  # This also brings the file into memory for both.
    print("| Type | Quantizer | Seconds | Bytes | KL divergence |\n|---|---|---|---|---|")
    for each in asked.types:
        imatrix = importance_file(asked.model, source, asked.threads) if each.endswith("+") else None
        for name, quantize in ("Puna", ours), ("llama.cpp", llama.quantize):
            with TemporaryDirectory(dir=FOLDER) as folder:
                began = time.perf_counter()
                quantize(
                    source, output := Path(folder) / "out.gguf", each.rstrip("+"), imatrix, asked.threads
                )
                seconds, size = time.perf_counter() - began, output.stat().st_size
                rounded = log_probabilities(output, chunks, asked.threads)
            by_token = (np.exp(exact) * (exact - rounded)).sum(axis=1)
            divergence = f"{by_token.mean():.4f} ± {by_token.std() / len(by_token) ** 0.5:.4f}"
            print(f"| {each} | {name} | {seconds:.1f} | {size:,} | {divergence} |", flush=True)


if __name__ == "__main__":
    main()
