"""Queues, disconnects, slow readers and shutting down."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import httpx
import numpy as np
import pytest

from tests.server.running import serving
from tests.tensors import stored
from tests.tiny_models import TOKENS, tiny_model, write_gguf

RUNNING, WAITING = "llamacpp:requests_processing", "llamacpp:requests_deferred"
ENDLESS = {"prompt": "a", "ignore_eos": True}


@pytest.fixture(scope="module")
def narrow(files):
    """One request runs, and one may wait. A reply never meets the end of the context."""
    with serving("-m", files["chat"], "-np", 1, "--max-queue", 1, "--context-shift", "-c", 256) as server:
        yield server


def send(server, **body):
    """A connection that has asked and does not read."""
    connection, data = socket.socket(), json.dumps(body).encode()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.connect(("127.0.0.1", httpx.URL(server.url).port))
    connection.sendall(
        b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(data) + data
    )
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_is_bounded_and_a_client_that_leaves_frees_its_place(narrow, stream):
    with ExitStack() as stack:
        stack.enter_context(send(narrow, **ENDLESS, stream=stream))
        narrow.wait_for(RUNNING, 1)
        with send(narrow, **ENDLESS, stream=stream):
            narrow.wait_for(WAITING, 1)
            refusal = narrow.post("/v1/completions", prompt="a")
            assert (refusal.status_code, refusal.json()["error"]["type"]) == (429, "rate_limit_error")
            assert int(refusal.headers["retry-after"]) > 0
        narrow.wait_for(WAITING, 0)
        assert narrow.metric(RUNNING) == 1
    narrow.wait_for(RUNNING, 0)
    narrow.wait_for("puna:pages_used", 0)


def test_a_client_that_never_reads_holds_up_nobody(narrow):
    before = narrow.metric("llamacpp:tokens_predicted_total")
    # Megabytes, which the sockets cannot hold.
    with send(narrow, **ENDLESS, stream=True, n=8, max_tokens=700, logprobs=20):
        narrow.wait_for("llamacpp:tokens_predicted_total", before + 8 * 700)
        assert narrow.post("/v1/completions", prompt="a", max_tokens=1).status_code == 200


def test_a_lone_model_has_every_name(narrow):
    assert (
        narrow.post("/v1/completions", model="gpt-4o", prompt="a", max_tokens=1).json()["model"]
        == "chat.gguf"
    )


def test_a_request_that_fails_in_mid_step_harms_no_other(tmp_path):
    metadata, tensors = tiny_model(context=2048)
    embeddings = np.random.default_rng(0).standard_normal((len(TOKENS), 64))
    embeddings[0] = np.nan
    path = write_gguf(
        tmp_path / "damaged.gguf", metadata, tensors | {"token_embd.weight": stored(embeddings)}
    )
    good = {**ENDLESS, "seed": 1, "max_tokens": 1000, "logit_bias": [[0, False]]}
    with serving(path) as server, ThreadPoolExecutor(1) as pool:
        alone = server.post("/v1/completions", **good).json()["choices"]
        beside = pool.submit(server.post, "/v1/completions", **good)
        for stream in (True, False) * 5:
            failed = server.post("/v1/completions", prompt=[0] * 50, stream=stream)
            assert json.loads(failed.text.split("data: ")[-1])["error"]["type"] == "server_error"
        assert (
            beside.result().json()["choices"]
            == alone
            == server.post("/v1/completions", **good).json()["choices"]
        )


def test_sigterm_lets_running_and_queued_requests_go_on(files):
    with serving(files["chat"], "-np", 1, "--context-shift") as server, ThreadPoolExecutor(1) as pool:
        with server.http.stream("POST", "/v1/completions", json={**ENDLESS, "stream": True}) as running:
            queued = pool.submit(server.post, "/v1/completions", **ENDLESS, max_tokens=5)
            server.wait_for(WAITING, 1)
            server.process.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.TransportError):
                server.wait_for(WAITING, 2)  # Until it takes no more connections.
            assert all("choices" in line for line in islice(filter(None, running.iter_lines()), 1000))
        assert queued.result().json()["usage"]["completion_tokens"] == 5
        assert server.process.wait(60) == 0


def test_draining_has_an_end(files):
    with serving(files["chat"], "--context-shift", "--drain-seconds", 0) as server:
        with server.http.stream("POST", "/v1/completions", json={**ENDLESS, "stream": True}) as reply:
            server.process.send_signal(signal.SIGTERM)
            *_, last = filter(None, reply.iter_lines())
        assert "shutting down" in json.loads(last.removeprefix("data: "))["error"]["message"]
        assert server.process.wait(60) == 0
    assert "Traceback" not in "".join(server.log)
