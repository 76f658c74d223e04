"""The same requests to Puna and to the real llama-server, on the same files."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import product

import httpx
import numpy as np
import pytest

from tests.server.running import serving
from tests.tensors import stored
from tests.tiny_models import tiny_encoder, tiny_model, write_gguf

PROGRAM = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="llama-server is neither on PATH nor in LLAMA_SERVER")

GREEDY = {"temperature": 0, "n_predict": 12, "return_tokens": True}
SAME = ["index", "content", "tokens", "stop", "stop_type", "stopping_word", "tokens_evaluated", "prompt"]


@contextmanager
def llama_server(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [PROGRAM, "--host", "127.0.0.1", "--port", str(port), "-t", "1", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http:
            deadline = time.monotonic() + 120
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.ConnectError):
                    if http.get("/health").is_success:
                        break
                time.sleep(0.05)
            else:
                raise AssertionError(f"llama-server did not start: {command}")
            yield http
    finally:
        process.kill()
        process.wait()


@contextmanager
def side_by_side(file, flags):
    """Both start from one command line. Gives a function that asks Puna and then llama-server."""

    def read(reply):
        assert reply.status_code == 200, reply.text
        if reply.headers["content-type"].startswith("application/json"):
            return reply.json()
        return [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: ")]

    with ExitStack() as stack:
        arguments = ["-m", file, "--alias", "tiny", *flags.split()]
        pair = [stack.enter_context(serving(*arguments)).http, stack.enter_context(llama_server(*arguments))]
        yield lambda path, **body: [
            read(each.post(path, json=body) if body else each.get(path)) for each in pair
        ]


@pytest.fixture(scope="module")
def both(files):
    with side_by_side(files["chat"], "-c 4096 -np 2 -ngl 0 -fa off --jinja") as ask:
        yield ask


def shape(value):
    if isinstance(value, dict):
        return {name: shape(each) for name, each in value.items()}
    return [shape(each) for each in value[:1]] if isinstance(value, list) else type(value)


def letters(**fields):
    """A random model would write bytes that are no text."""
    return {"grammar": "root ::= [a-z ]+", "ignore_eos": True, **GREEDY, **fields}


def test_props(both):
    ours, theirs = both("/props")
    for name in ("chat_template", "bos_token", "eos_token", "total_slots", "model_alias"):
        assert ours[name] == theirs[name]
    assert ours.keys() <= theirs.keys()
    ours, theirs = ours["default_generation_settings"], theirs["default_generation_settings"]
    assert ours["params"].keys() - theirs["params"].keys() == {
        "tfs_z",
        "penalize_nl",
        "stop",
        "dry_sequence_breakers",
    }
    for name in (ours["params"].keys() & theirs["params"].keys()) - {"samplers", "dry_penalty_last_n"}:
        assert ours["params"][name] == pytest.approx(theirs["params"][name]), name


@pytest.mark.parametrize(
    "prompt", ["the cat", [1, 270, 280], ["the", 270, "<|im_end|>"], {"prompt_string": "a"}]
)
def test_greedy_completion(both, prompt):
    ours, theirs = both("/completion", prompt=prompt, **letters(n_probs=2))
    for name in [*SAME, "tokens_predicted", "tokens_cached", "has_new_line", "truncated", "model"]:
        assert ours[name] == theirs[name], name
    assert shape(ours | {"generation_settings": 0}) == shape(theirs | {"generation_settings": 0})
    logprobs = [[each["logprob"] for each in reply["completion_probabilities"]] for reply in (ours, theirs)]
    np.testing.assert_allclose(*logprobs, atol=0.02)


def test_several_prompts_and_choices(both):
    ours, theirs = both("/completion", prompt=["the cat", [1, 270]], n_cmpl=2, **letters())
    assert [[each[name] for name in SAME] for each in ours] == [
        [each[name] for name in SAME] for each in theirs
    ]


def test_stream(both):
    ours, theirs = both("/completion", prompt="the cat", stream=True, **letters())
    assert shape(ours[0]) == shape(theirs[0])
    assert ours[-1].keys() == theirs[-1].keys()
    assert "".join(each["content"] for each in ours) == "".join(each["content"] for each in theirs)
    assert [ours[-1][name] for name in SAME] == [theirs[-1][name] for name in SAME]


@pytest.mark.parametrize("fields", [{}, {"stop": ["b\n"]}, {"n_indent": 2}, {"n_predict": 3}])
def test_endings(both, fields):
    wanted = ["content", "stop_type", "stopping_word", "has_new_line", "generation_settings/n_predict"]
    request = {"prompt": "a", "grammar": r'root ::= "a\n  b\n c\n  d"', "temperature": 0, **fields}
    ours, theirs = both("/completion", response_fields=wanted, **request)
    assert ours == theirs


def test_infill(both):
    ours, theirs = both("/infill", input_prefix="def f():\n", input_suffix="\nf()", **letters())
    assert [ours[name] for name in SAME] == [theirs[name] for name in SAME]


def test_infill_sampler(tmp_path):
    metadata, tensors = tiny_model()
    tokens, kinds = list(metadata["tokenizer.ggml.tokens"]), metadata["tokenizer.ggml.token_type"]
    # Words, which often start one another, take the place of the bytes that are no text.
    words = ["".join(each) for length in range(2, 6) for each in product("abc", repeat=length)]
    tokens[133:261], kinds[133:261] = words[:128], [1] * 128
    file = write_gguf(tmp_path / "words.gguf", metadata | {"tokenizer.ggml.tokens": tokens}, tensors)
    request = {"prompt": [[1, token] for token in range(200, 260)], "top_p": 0.9, **GREEDY, "n_predict": 1}
    with side_by_side(file, "-fa off") as both:
        for top_k in (4, 40):
            samplers = ["top_k", "top_p", "infill", "temperature"]
            ours, theirs = both("/completion", samplers=samplers, top_k=top_k, **request)
            assert [each["tokens"] for each in ours] == [each["tokens"] for each in theirs]
    assert {each["stop_type"] for each in ours} == {"eos", "limit"}


@pytest.mark.parametrize(
    "fields", [{}, {"add_special": True}, {"parse_special": False}, {"with_pieces": True}]
)
def test_tokenize(both, fields):
    for content in ("the é thing<|im_end|>\n a", ["the", 7, "a"], ""):
        ours, theirs = both("/tokenize", content=content, **fields)
        assert ours == theirs


def test_detokenize(both):
    ours, theirs = both("/detokenize", tokens=[1, 291, 200, 174, 4, 288])
    assert ours == theirs


@pytest.mark.parametrize("fields", [{}, {"add_generation_prompt": False}])
def test_apply_template(both, fields):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "héllo"}]
    ours, theirs = both("/apply-template", messages=messages, **fields)
    assert ours == theirs


def write_encoder(folder, **settings):
    metadata, tensors = tiny_encoder(**settings)
    # llama.cpp gives a document's tokens the query's type, so here the two types are alike.
    tensors["token_types.weight"] = stored(np.tile(np.linspace(-1, 1, 64), (2, 1)))
    more = {"tokenizer.ggml.token_type_count": 2, "bert.attention.causal": False}
    return write_gguf(folder / "encoder.gguf", metadata | more, tensors)


@pytest.mark.parametrize("pooling", ["mean", "cls", "none"])
def test_embeddings(tmp_path, pooling):
    with side_by_side(write_encoder(tmp_path), f"--embeddings --pooling {pooling} -fa off") as both:
        orders = [{"embd_normalize": order} for order in (-1, 0, 1, 3) if pooling != "none"]
        for fields in [{}, *orders]:
            ours, theirs = both("/embedding", content=["the cat", [1, 270, 2]], **fields)
            assert shape(ours) == shape(theirs)
            for one, other in zip(ours, theirs, strict=True):
                tolerance = 0.005 * np.abs(other["embedding"]).max()
                np.testing.assert_allclose(one["embedding"], other["embedding"], atol=tolerance)


def test_rerank(tmp_path):
    texts = ["a cat", "the dog is in", "nothing"]
    with side_by_side(write_encoder(tmp_path, labels=1), "--reranking -fa off") as both:
        ours, theirs = both("/v1/rerank", query="cat", documents=texts, top_n=2)
        assert shape(ours) == shape(theirs)
        assert ours["usage"] == theirs["usage"]
        ours, theirs = both("/rerank", query="cat", texts=texts, return_text=True)
        assert shape(ours) == shape(theirs)
        assert [each["text"] for each in ours] == [each["text"] for each in theirs]
        np.testing.assert_allclose(
            *([each["score"] for each in reply] for reply in (ours, theirs)), atol=0.005
        )
