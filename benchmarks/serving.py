"""The server beside the library and llama.cpp: `python -m benchmarks.serving`.

They take turns, each in a process of its own. The clients run on the same cores as the server.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pydoc_data.topics import topics
from statistics import median

from benchmarks.compare import WORK, _load, _turn
from benchmarks.engines import REPLY_TOKENS, SHORT_PROMPT_TOKENS
from benchmarks.files import model_file
from tests.server.running import serving

CLIENTS, FIRST_TURN_TOKENS = 8, 2000
BATCH, SINGLE = WORK["batch"], WORK["q4_k_m"]


def arrivals(server, path, **body):
    """When each chunk of a stream came, and the chunks."""
    with server.http.stream("POST", path, json={"stream": True, **body}) as reply:
        lines = [(time.perf_counter(), line) for line in reply.iter_lines() if line.startswith("data: {")]
    return [moment for moment, _ in lines], [json.loads(line[6:]) for _, line in lines]


def stream(server, seed, length=REPLY_TOKENS + 1):
    prompt = BATCH.tokens(seed, SHORT_PROMPT_TOKENS)
    return arrivals(server, "/v1/completions", prompt=prompt, max_tokens=length, ignore_eos=True)[0]


def decode_rate(server, clients, seed):
    """The tokens that come after every client has its first, so that no prompt is timed."""
    with ThreadPoolExecutor(clients) as pool:
        moments = list(pool.map(lambda client: stream(server, [seed, client]), range(clients)))
    start, end = max(each[0] for each in moments), max(each[-1] for each in moments)
    # A stream that began a step earlier has this step's token too, a moment before or after `start`.
    step = (end - start) / REPLY_TOKENS
    early = sum(moment < start + step / 2 for each in moments for moment in each)
    return (clients * (REPLY_TOKENS + 1) - early) / (end - start)


def turn(server, messages):
    began = time.perf_counter()
    fields = {"max_tokens": 24, "temperature": 0, "stream_options": {"include_usage": True}}
    moments, chunks = arrivals(server, "/v1/chat/completions", messages=messages, **fields)
    text = "".join(choice["delta"].get("content", "") for chunk in chunks for choice in chunk["choices"])
    return moments[0] - began, {"role": "assistant", "content": text}, chunks[-1]["usage"]["prompt_tokens"]


def two_turns(server):
    tokens = server.post("/tokenize", content="".join(topics.values())[:20_000]).json()["tokens"]
    text = server.post("/detokenize", tokens=tokens[:FIRST_TURN_TOKENS]).json()["content"]
    messages = [{"role": "user", "content": text}]
    first, reply, length = turn(server, messages)
    second, *_ = turn(server, [*messages, reply, {"role": "user", "content": "Say that in fewer words."}])
    return f"{first:.2f} s after {length} tokens, then {second:.2f} s: **{second / first:.3f}**"


def longest_pause(server):
    with ThreadPoolExecutor(1) as pool:
        moments = pool.submit(stream, server, 99, 40)
        time.sleep(0.5)
        server.post("/v1/completions", prompt=BATCH.tokens(98, 600), max_tokens=1)
    return max(later - earlier for earlier, later in pairwise(moments.result()))


def row(name, ours, theirs):
    ratios = sorted(own / other for own, other in zip(ours, theirs, strict=True))
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(
        f"{name}: {median(ours):.1f} / {median(theirs):.1f} = **{median(ratios):.2f}** ({spread})", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments, path = parser.parse_args(), model_file(BATCH.model, BATCH.file_type)
    with ExitStack() as stack:
        server = stack.enter_context(serving(path, "-t", arguments.threads, "--no-lookup"))
        peers, spawn = {}, multiprocessing.get_context("spawn")
        for name, work in {"puna": SINGLE, "repacked": BATCH, "plain": BATCH}.items():
            peers[name] = stack.enter_context(ProcessPoolExecutor(1, spawn))
            peers[name].submit(_load, name, path, work, arguments.threads).result()
        stream(server, 0)
        rates = {name: [] for name in [*peers, 1, CLIENTS]}
        for seed in range(1, arguments.rounds + 1):
            for name in ["puna", 1, CLIENTS, "repacked", "plain"]:
                taken = peers[name].submit(_turn, "decode", seed) if name in peers else None
                rates[name].append(taken.result() if taken else decode_rate(server, name, seed * name))
        row(
            "Tokens/s, 8 clients / llama.cpp's 8 sequences",
            rates[CLIENTS],
            max(rates["repacked"], rates["plain"], key=median),
        )
        row("Tokens/s, one client / in process", rates[1], rates["puna"])
        print("First token of two turns:", two_turns(server))
        print(f"A stream's longest pause beside a prompt of 600 tokens: {longest_pause(server):.2f} s")


if __name__ == "__main__":
    main()
