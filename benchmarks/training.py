"""LoRA training on SmolLM2-135M, beside PyTorch with PEFT: `python -m benchmarks.training`.

Each engine has a process of its own, and they take turns at the same steps. Puna's base is Q8_0. PyTorch's is
in floats, and it runs in four ways, from the largest batch to the least memory. Imports are local, so that
no process pays for the other engine's libraries.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import median

import numpy as np

MODEL, REPOSITORY = ("SmolLM2-135M", "Q8_0"), "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, ALPHA, RATE, DECAY, CLIP = 16, 32.0, 1e-4, 0.01, 1.0
LONG_TURN = 30  # Seconds. An engine that takes more has two turns, as bfloat16 does where the CPU lacks it.


def puna_stepper(arguments):
    from benchmarks.files import path_of
    from puna.workshop import Trainer

    length = arguments.length
    trainer = Trainer(path_of(*MODEL), rank=RANK, alpha=ALPHA, context=length, threads=arguments.threads)

    def step(batch):
        weights = np.full(length, 1 / batch[:, 1:].size)
        loss = trainer.accumulate([(tokens, weights) for tokens in batch])
        trainer.step(RATE, weight_decay=DECAY, clip=CLIP)
        return loss

    return step


def torch_stepper(arguments, singly=False, checkpoints=False, dtype=None):
    import peft
    import torch
    import transformers

    torch.set_num_threads(arguments.threads)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=dtype or arguments.dtype)
    if checkpoints:
        model.activation_checkpointing_enable({"use_reentrant": False})
    config = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear")
    model = peft.get_peft_model(model, config).train()
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=DECAY, fused=True)

    def step(batch):
        total, parts = 0.0, torch.tensor(batch).split(1 if singly else len(batch))
        for part in parts:
            loss = model(part, labels=part, use_cache=False).loss / len(parts)
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(trained, CLIP)
        optimizer.step()
        optimizer.zero_grad()
        return total

    return step


ENGINES = {
    "Puna": (puna_stepper, {}),
    "PyTorch, whole batch": (torch_stepper, {}),
    "PyTorch, singly": (torch_stepper, {"singly": True}),
    "PyTorch, singly with checkpointing": (torch_stepper, {"singly": True, "checkpoints": True}),
    "PyTorch, the same in bfloat16": (
        torch_stepper,
        {"singly": True, "checkpoints": True, "dtype": "bfloat16"},
    ),
}
_step = None


def _load(name, arguments):
    global _step
    make, settings = ENGINES[name]
    _step = make(arguments, **settings)


def _turn(batch):
    """Tokens per second, the loss, and the peak of resident memory so far, mapped files included."""
    time.sleep(0.2)  # The last engine's threads may still be spinning.
    began = time.perf_counter()
    loss = _step(batch)
    speed, peak = (
        batch.size / (time.perf_counter() - began),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    return speed, loss, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="after one that warms up")
    parser.add_argument("--examples", type=int, default=2, help="in a step")
    parser.add_argument("--length", type=int, default=256, help="of an example, all of which has a loss")
    parser.add_argument("--dtype", default="float32", help="of PyTorch's first three; try bfloat16")
    arguments = parser.parse_args()
    subprocess.run([sys.executable, "-m", "benchmarks.files", *MODEL], check=True)
    shape = (1 + arguments.rounds, arguments.examples, arguments.length)
    turns = {name: [] for name in ENGINES}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in ENGINES}
        for loading in [each.submit(_load, name, arguments) for name, each in processes.items()]:
            loading.result()
        for batch in np.random.default_rng(0).integers(100, 20000, shape):
            for name, process in processes.items():
                if len(turns[name]) < 2 or batch.size / turns[name][-1][0] < LONG_TURN:
                    turns[name].append(process.submit(_turn, batch).result())

    print(f"Rank {RANK}, steps of {shape[1]} x {shape[2]} tokens, {arguments.threads} threads\n")
    print("| Engine | Tokens/s | Peak MB | First loss | Puna's speed | Puna's memory |")
    print("|---|--:|--:|--:|--:|--:|")
    speeds = {name: median(speed for speed, _, _ in taken[1:]) for name, taken in turns.items()}
    for name, taken in turns.items():
        loss, peak = taken[0][1], taken[-1][2]
        ratios = f"{speeds['Puna'] / speeds[name]:.2f} | {turns['Puna'][-1][2] / peak:.2f}"
        print(f"| {name} | {speeds[name]:.0f} | {peak:,.0f} | {loss:.3f} | {ratios} |")


if __name__ == "__main__":
    main()
