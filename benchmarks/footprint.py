"""Start-up, memory, Python's share and crowded cores, on SmolLM2-1.7B: `python -m benchmarks.footprint`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import puna
from benchmarks.files import path_of
from puna.backends.cpu.machine import default_threads

MODEL = ("SmolLM2-1.7B", "Q4_K_M")
PATH = path_of(*MODEL)
PUNA = [sys.executable, "-m", "puna"]
KV_BYTES_PER_TOKEN = 24 * 2 * 2048 * 2


def first_token_seconds(cache, *flags):
    PATH.read_bytes()  # Into the system's cache, so that this does not time the disk.
    began, environment = time.perf_counter(), {**os.environ, "PUNA_CACHE": cache}
    with subprocess.Popen(
        [*PUNA, "run", PATH, "-n", "2", *flags],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env=environment,
    ) as process:
        assert process.stdout.read(1)
        seconds = time.perf_counter() - began
        process.stdout.read()
    return seconds


def start_up():
    for label, flags in [
        ("chat", ["-p", "What is the capital of France?"]),
        ("raw", ["--raw", "-p", "Once upon"]),
    ]:
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (first_token_seconds(cache, *flags) for _ in range(6))
        print(f"First token, {label}: {cold:.2f} s with a cold kernel cache, {median(warm):.2f} s warm")


def memory():
    # The first child makes the file if need be: a child's peak starts from this process's own.
    subprocess.run([sys.executable, "-m", "benchmarks.files", *MODEL], check=True)
    command = [*PUNA, "run", PATH, "--raw", "-n", "12", "-p", "a" + " a" * 499]
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that compiling counts.
        environment = {**os.environ, "PUNA_CACHE": cache}
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    beyond = peak - PATH.stat().st_size - 512 * KV_BYTES_PER_TOKEN
    print(f"Peak memory at 512 tokens: {peak / 1e6:.0f} MB, {beyond / 1e6:.0f} MB beyond the file and the KV")


def decode(threads):
    command = [*PUNA, "bench", PATH, "-p", "0", "-n", "32", "-t", str(threads), "--json", "--profile"]
    return json.loads(subprocess.check_output(command))["results"][0]


def threads():
    cores = default_threads()
    alone = decode(cores)
    speed = alone["tokens_per_second"]
    print(f"Outside the plan: {1e3 * alone['profile']['Python'] / speed:.2f} ms a decode step")
    print(f"Decode on {2 * cores} threads: {decode(2 * cores)['tokens_per_second'] / speed:.0%}")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            print(f"Decode beside a busy process: {decode(cores)['tokens_per_second'] / speed:.0%}")
        finally:
            busy.kill()
    with puna.Model(PATH) as model:
        model.generate("Once upon", max_tokens=4)
        began = time.process_time()
        time.sleep(2)
        print(
            f"Processor time in two idle seconds after a reply: {1e3 * (time.process_time() - began):.1f} ms"
        )


if __name__ == "__main__":
    memory()
    start_up()
    threads()
