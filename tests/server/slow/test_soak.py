"""2,000 mixed requests from 32 clients, on a cache that is too small for them all."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil

from tests.server.running import serving

CLIENTS, ROUNDS, EACH_ROUND = 32, 4, 500
ODD_VALUES = [None, -1, 0, 2**31, 10**30, 1e308, -0.5, "", "x", "\0", True, [], [[]], [None], {}, {"a": {}}]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Puno", "Salta"]}},
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
OPTIONS = [
    "top_k",
    "top_p",
    "seed",
    "stop",
    "logit_bias",
    "samplers",
    "n_keep",
    "grammar",
    "dry_sequence_breakers",
]


def sound_request(rng):
    text = rng.choice(["", "a shared opening " * 8]) + "".join(rng.choices("abc é🦙", k=rng.randint(1, 80)))
    messages, reply = (
        [{"role": "user", "content": text}],
        {"max_tokens": rng.randint(1, 60), "stream": rng.random() < 0.6},
    )
    return rng.choice([
        ("/v1/chat/completions", {"messages": messages, "n": rng.randint(1, 3), "logprobs": True, **reply}),
        ("/v1/chat/completions", {"messages": messages, "tools": [TOOL], "tool_choice": "required", **reply}),
        ("/v1/chat/completions", {"messages": messages, "json_schema": SCHEMA, **reply}),
        ("/v1/completions", {"prompt": [text, text[::-1]], "echo": True, "logprobs": 1, **reply}),
        ("/v1/responses", {"input": text, "max_output_tokens": 20, "stream": reply["stream"]}),
        ("/v1/messages", {"messages": messages, **reply}),
        ("/completion", {"prompt": text, "n_predict": 20, "stream": reply["stream"]}),
        ("/v1/embeddings", {"input": [text[:40]] * rng.randint(1, 9)}),
        ("/rerank", {"query": "a", "documents": [text[:40], "b"]}),
        ("/tokenize", {"content": text}),
    ])  # fmt: skip


def visit(http, seed):
    rng = random.Random(seed)
    (path, body), kind = sound_request(rng), rng.choices(["sound", "odd", "cut", "leaving"], [6, 2, 1, 2])[0]
    if kind == "odd":
        body[rng.choice([*body, *OPTIONS])] = rng.choice(ODD_VALUES)
    content = json.dumps(body)[: -rng.randint(1, 9) if kind == "cut" else None]
    if kind == "leaving":
        with (
            suppress(httpx.TimeoutException),
            http.stream("POST", path, content=content, timeout=rng.uniform(0.001, 0.3)),
        ):
            pass
        return kind, None
    reply = http.post(path, content=content)
    assert reply.status_code in {"sound": [200], "odd": [200, 400, 404], "cut": [400]}[kind], (
        body,
        reply.text,
    )
    assert reply.status_code != 200 or '"error":{' not in reply.text, (body, reply.text)
    return kind, reply.status_code


def test_nothing_fails_hangs_or_leaks(files):
    models, outcomes, sizes = [files[name] for name in ("chat", "encoder", "ranker")], Counter(), []
    with serving(*models, "-c", 1500, "-n", 60, "-np", 24) as server, ThreadPoolExecutor(CLIENTS) as clients:
        for start in range(0, ROUNDS * EACH_ROUND, EACH_ROUND):
            outcomes.update(
                clients.map(lambda seed: visit(server.http, seed), range(start, start + EACH_ROUND))
            )
            for gauge in ("llamacpp:requests_deferred", "llamacpp:requests_processing", "puna:pages_used"):
                server.wait_for(gauge, 0)
            sizes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        print(dict(outcomes), "resident MB after each round:", sizes)
        assert server.metric("puna:preemptions_total") > 0 < server.metric("puna:cached_tokens_total")
    assert "Traceback" not in "".join(server.log)
    assert sizes[-1] < sizes[0] * 1.05
