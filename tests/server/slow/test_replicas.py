"""`puna serve --replicas` on a real local Ray. Most tests share one server, until SIGTERM stops it."""

import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import openai
import pytest

from puna import Model
from tests.batch_files import PUNA
from tests.ray_processes import assert_ended, assert_private, stopped_afterwards, titled
from tests.tiny_models import write_tiny_model

MESSAGES = [{"role": "user", "content": "the thing"}]
ENDLESS = {"prompt": "the", "ignore_eos": True, "stream": True, "n": 4}


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("replicas") / "tiny.gguf", context=200_000)


def start(model_path, *flags):
    command = [*PUNA, "serve", model_path, "-t", 1, *flags]
    return stopped_afterwards(subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True))


@pytest.fixture(scope="module")
def server(model_path):
    flags = "--replicas", 2, "--port", 0, "--api-key", "key", "-np", 2, "--max-queue", 0
    with start(model_path, *flags) as process:
        line = process.stderr.readline()
        assert line.startswith("Listening on "), line
        url = line.split()[2]
        with httpx.Client(base_url=url, headers={"x-api-key": "key"}, timeout=120) as http:
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=10)
            yield SimpleNamespace(process=process, url=url, http=http, client=client)


@pytest.fixture(scope="module")
def expected(model_path):
    with Model(model_path, threads=1) as model:
        return [model.chat(MESSAGES, seed=seed, max_tokens=40, ignore_eos=True).text for seed in range(24)]


def chat(server, seed, **keywords):
    keywords = {"max_tokens": 40, "extra_body": {"ignore_eos": True}, **keywords}
    return server.client.chat.completions.create(model="any", messages=MESSAGES, seed=seed, **keywords)


def test_a_stream_is_what_one_process_writes(server, expected):
    pieces = [chunk.choices[0].delta.content or "" for chunk in chat(server, 1, stream=True)]
    assert len(pieces) > 2
    assert "".join(pieces) == expected[1]


def test_the_guard_and_the_limits_hold(server):
    statuses = [httpx.get(server.url + path).status_code for path in ("/health", "/v1/models", "/metrics")]
    assert statuses == [200, 401, 401]
    assert server.http.get("/v1/models", headers={"origin": "https://example.com"}).status_code == 403
    assert server.http.post("/v1/completions", content="{").status_code == 400
    assert server.http.post("/v1/completions", content=bytes(8_000_001)).status_code == 413
    assert_private(server.process)


def test_a_full_server_refuses_and_a_disconnect_frees_its_place(server):
    def fill():
        with ExitStack() as streams:
            for taken in range(5):
                reply = streams.enter_context(server.http.stream("POST", "/v1/completions", json=ENDLESS))
                if reply.status_code != 200:
                    assert (reply.status_code, "retry-after" in reply.headers) == (429, True)
                    assert json.loads(reply.read())["error"]["type"] == "rate_limit_error"
                    return taken
        pytest.fail("four places took five requests")

    assert fill() >= 2
    assert any(fill() == 4 or time.sleep(0.2) for _ in range(50))


def test_a_taken_port_is_refused(model_path):
    with (
        socket.create_server(("127.0.0.1", 0), reuse_port=True) as other,
        start(model_path, "--replicas", 2, "--port", other.getsockname()[1]) as process,
    ):
        assert "cannot listen" in process.communicate()[1]


def test_a_killed_replica_changes_no_reply_and_is_replaced(server, expected):
    victim, _ = titled(server.process, "PunaReplica")
    texts = []
    with ThreadPoolExecutor(2) as pool:
        for reply in pool.map(lambda seed: chat(server, seed), range(24)):
            texts.append(reply.choices[0].message.content)
            if len(texts) == 4:
                victim.kill()
    assert texts == expected
    assert any(
        len(set(titled(server.process, "PunaReplica")) - {victim}) == 2 or time.sleep(0.2) for _ in range(600)
    )


def test_sigterm_drains_and_leaves_nothing(server):
    family = assert_private(server.process)
    stream = chat(server, 1, stream=True, max_tokens=3000, stream_options={"include_usage": True})
    server.process.send_signal(signal.SIGTERM)
    assert any(server.http.get("/health").status_code == 503 for _ in range(1000))
    assert list(stream)[-1].usage.completion_tokens == 3000
    assert "Traceback" not in server.process.communicate()[1]
    assert server.process.returncode == 0
    assert_ended(family)


def test_a_replica_that_cannot_load_ends_the_command(model_path):
    with start(model_path, "--replicas", 1, "--port", 0, "-c", 256, "--cache-size", 64) as process:
        told = process.communicate()[1]
    assert process.returncode == 1
    assert told.startswith("error: a replica cannot start: cache_size is 64")
