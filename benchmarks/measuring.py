"""Puna's speed at measuring, and its perplexity beside llama.cpp's: python -m benchmarks.measuring [CHUNKS]

It needs llama-perplexity on PATH, or in the folder of the program that LLAMA_SERVER names.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.files import model_file
from puna.workshop import imatrix, perplexity

THREADS, CONTEXT = 2, 512


def find(tool):
    server = os.environ.get("LLAMA_SERVER")
    return shutil.which(f"llama-{tool}", path=Path(server).parent if server else None)


def run(program, *arguments, until=""):
    """These programs may exit before their log's last lines are written, so one runs `until` they are."""
    for _ in range(5):
        done = subprocess.run([program, *map(str, arguments)], capture_output=True, errors="replace")
        assert done.returncode == 0, done.stderr[-2000:]
        if until in done.stdout + done.stderr:
            break
    return done.stdout + done.stderr


def figure(label, output):
    return float(re.search(rf"{label}\s*([\d.]+)", output)[1])


def timed(tool, *arguments, chunks):
    """From the first chunk's end to the last one's."""
    times = []

    def note(progress):
        if progress.stage == "measure" and progress.done:
            times.append(time.perf_counter())

    result = tool(*arguments, chunks=chunks, context=CONTEXT, threads=THREADS, progress=note)
    return result, CONTEXT * (len(times) - 1) / (times[-1] - times[0])


def main(chunks=8):
    program = find("perplexity") or sys.exit(__doc__)
    print("| Model | Perplexity | llama.cpp's | `perplexity`, tokens/s | `imatrix`, tokens/s |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        (text := Path(folder, "text.txt")).write_text("".join(topics.values()), encoding="utf-8")
        for model in (model_file("SmolLM2-135M", each) for each in ("F16", "Q8_0")):
            (ours,), scoring = timed(perplexity, model, text, chunks=chunks)
            _, summing = timed(imatrix, model, text, Path(folder, "imatrix.gguf"), chunks=chunks)
            flags = "-c", CONTEXT, "--chunks", chunks, "-t", THREADS
            theirs = figure("PPL =", run(program, "-m", model, "-f", text, *flags, until="PPL ="))
            print(f"| {model.stem} | {ours.perplexity:.4f} | {theirs:.4f} | {scoring:.0f} | {summing:.0f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
