"""llama-server's own routes."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from typer.main import get_command

import puna
from puna.cli.app import app
from puna.cli.idle_flags import without_idle
from puna.protocol.llama.infill_sampler import survivors
from puna.protocol.llama.line_limits import LineLimits
from tests.server.running import serving
from tests.tiny_models import TEMPLATE, TOKENS

GREEDY = {"temperature": 0, "n_predict": 8}
GAP = {"input_prefix": "def f():\n", "input_suffix": "\nf()\n"}
# What llama.vim sends for a suggestion, and to have its snippets read ahead of time.
SUGGEST = {
    "id_slot": 0, "prompt": "    ", "n_predict": 8, "stop": [], "n_cmpl": 1, "n_indent": 4, "top_k": 40,
    "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"], "stream": False, "cache_prompt": True,
    "t_max_prompt_ms": 500, "t_max_predict_ms": 250,
    "response_fields": ["content", "timings/cache_n", "truncated", "tokens_cached"],
}  # fmt: skip
WARM = {
    "input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0, "temperature": 0.0, "samplers": [],
    "t_max_prompt_ms": 1, "t_max_predict_ms": 1, "response_fields": [""],
}  # fmt: skip


@pytest.fixture(scope="module")
def ask(server):
    def ask(path, **body):
        reply = server.post(path, **body)
        assert reply.status_code == 200, reply.text
        if not body.get("stream"):
            return reply.json()
        return [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: ")]

    return ask


def exactly(text):
    return {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}"}


def test_props_describe_the_chosen_model_and_no_path(server, files):
    reply = server.http.get("/props")
    defaults = reply.json()["default_generation_settings"]
    assert (defaults["n_ctx"], reply.json()["chat_template"]) == (4096, TEMPLATE)
    assert {"temperature": 0.8, "n_predict": -1, "seed": 2**32 - 1}.items() <= defaults["params"].items()
    assert files["chat"].parent.name not in reply.text
    assert server.http.get("/props?model=encoder").json()["model_alias"] == "encoder"
    assert server.http.get("/props?model=absent").status_code == 404


def test_every_form_of_prompt_gives_the_reply_of_the_api(ask, files):
    with puna.Model(files["chat"], threads=1) as model:
        ids, expected = model.tokenize("the cat"), model.generate("the cat", temperature=0, max_tokens=8)
    forms = ["the cat", ids, [*ids[:3], "cat"], ["the", *ids[3:]], {"prompt_string": "the cat"}]
    alone = [ask("/completion", prompt=form, return_tokens=True, **GREEDY) for form in forms]
    together = ask("/completions", prompt=forms, n_cmpl=2, return_tokens=True, **GREEDY)
    assert [each["index"] for each in together] == list(range(10))
    for each in alone + together:
        assert (each["content"], each["tokens"]) == (expected.text, expected.tokens)
        assert (each["prompt"], each["tokens_evaluated"]) == ("<s> the cat", len(ids))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (exactly("é😀 ok"), ("é😀 ok", "eos", "")),
        (exactly("red green blue") | {"stop": ["een"]}, ("red gr", "word", "een")),
        (exactly("ÿÿÿ") | {"max_tokens": 2}, ("ÿ", "limit", "")),
        (exactly("a\n  b\n c\n  d") | {"n_indent": 2}, ("a\n  b\n ", "limit", "")),
        ({"n_predict": 0}, ("", "limit", "")),
    ],
)
def test_a_reply_says_why_it_ended_and_its_chunks_add_up(ask, fields, expected):
    request = {"prompt": "a", "seed": 1, "n_probs": 2, "return_tokens": True, **fields}
    whole, (*chunks, last) = ask("/completion", **request), ask("/completion", stream=True, **request)
    assert (whole["content"], whole["stop_type"], whole["stopping_word"]) == expected
    assert ("".join(each["content"] for each in chunks), last["stop_type"], last["stopping_word"]) == expected
    assert [each["stop"] for each in [*chunks, last]] == [False] * len(chunks) + [True]
    assert [token for each in chunks for token in each["tokens"]] == whole["tokens"]
    assert whole["tokens_predicted"] == whole["timings"]["predicted_n"] == len(whole["tokens"])
    odds = whole.get("completion_probabilities", [])
    assert [(each["id"], len(each["top_logprobs"])) for each in odds] == [(id, 2) for id in whole["tokens"]]
    assert [entry for each in chunks for entry in each["completion_probabilities"]] == odds


def test_response_fields_go_by_their_paths(ask):
    wanted = ["tokens", "generation_settings/n_predict", "absent", "content/absent"]
    reply = ask("/completion", prompt="a", response_fields=wanted, **GREEDY)
    assert reply == {"tokens": [], "generation_settings/n_predict": 8}


def test_the_time_limit_waits_for_a_newline():
    limits = LineLimits(0, most_milliseconds=100)
    pieces = [("a\n", 0.05), ("b", 0.2), ("\n", 0.3), ("c", 0.4)]
    assert [limits.admit(*each) for each in pieces] == ["a\n", "b", "\n", ""]


def test_an_editor_warms_the_cache_and_then_gets_a_suggestion(ask):
    extra = [{"text": "import warmth\n" * 10, "filename": "a.py", "time": [1, 2]}]
    assert ask("/infill", input_extra=extra, **WARM) == {}
    reply = ask("/infill", input_extra=extra, **GAP, **SUGGEST)
    assert reply.keys() == set(SUGGEST["response_fields"])
    assert reply["timings/cache_n"] >= 128
    assert not reply["truncated"]


def test_infill_drops_the_oldest_snippets_that_do_not_fit_and_says_so(ask):
    extra = [{"text": "x" * 5000}, {"text": "new"}]
    reply = ask("/infill", input_extra=extra, prompt="  y", **GAP, **GREEDY)
    assert reply["truncated"]
    assert reply["prompt"] == (
        "<s> \n\n--- snippet ---\n\n new<|fim_prefix|> def f():\n  y<|fim_suffix|> \nf()\n<|fim_middle|>"
    )


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ({"a": 0.7, "b": 0.25, "c": 0.05}, ["a"]),
        ({"a": 0.45, "b": 0.45, "c": 0.1}, ["a", "b"]),
        ({"x": 0.4, "ab": 0.35, "a": 0.25}, ["x", "ab"]),
        ({"x": 0.3, "ab": 0.29, "a": 0.21, "abc": 0.2}, ["ab"]),
        ({"a": 0.8, "END": 0.2}, ["END"]),
        ({"a": 0.95, "END": 0.05}, ["a", "END"]),
        (dict.fromkeys("abcdefghij", 0.1), []),
    ],
)
def test_the_infill_sampler_keeps_what_the_model_is_sure_of(shares, expected):
    assert survivors(shares, SimpleNamespace(end_tokens={"END"}, piece=str.encode)) == expected


def test_tokenize_and_detokenize(ask):
    a, end = TOKENS.index("▁a"), TOKENS.index("<|im_end|>")
    assert ask("/tokenize", content="a<|im_end|>") == {"tokens": [a, end]}
    assert ask("/tokenize", content=["a", 7], add_special=True) == {"tokens": [1, a, 7]}
    assert end not in ask("/tokenize", content="<|im_end|>", parse_special=False)["tokens"]
    pieces = ask("/tokenize", content="aé", with_pieces=True)["tokens"]
    assert [each["piece"] for each in pieces] == [" a", [0xC3], [0xA9]]
    assert ask("/detokenize", tokens=[each["id"] for each in pieces] + [end]) == {"content": " aé<|im_end|>"}
    assert (ask("/tokenize"), ask("/detokenize")) == ({"tokens": []}, {"content": ""})


def test_the_applied_template_is_the_prompt_of_a_chat(ask):
    messages = [{"role": "user", "content": "hi"}]
    prompt = ask("/apply-template", messages=messages)["prompt"]
    assert prompt == "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    chat = ask("/v1/chat/completions", messages=messages, **GREEDY)
    assert ask("/completion", prompt=prompt, **GREEDY)["tokens_evaluated"] == chat["usage"]["prompt_tokens"]
    closed = ask("/apply-template", messages=messages, add_generation_prompt=False)
    assert closed == {"prompt": "<|im_start|>user\nhi<|im_end|>\n"}


def test_embeddings_are_those_of_the_api_under_each_norm(ask, files):
    with puna.Model(files["encoder"], threads=1) as model:
        unit, raw = model.embed(["a cat", "the"]), model.embed("a cat", normalize=False)
    expected = [{"index": at, "embedding": [row.tolist()]} for at, row in enumerate(unit)]
    assert ask("/embeddings", input=["a cat", "the"]) == expected
    lengths = {-1: 1, 0: abs(raw).max() / 32760, 1: abs(raw).sum(), 3: (abs(raw) ** 3).sum() ** (1 / 3)}
    for order, length in lengths.items():
        (reply,) = ask("/embedding", content="a cat", embd_normalize=order)
        np.testing.assert_allclose(reply["embedding"], [raw / length], rtol=1e-5)


def test_reranking_in_both_shapes(ask, files):
    texts = ["a cat", "the dog", "nothing"]
    with puna.Model(files["ranker"], threads=1) as model:
        ranked = model.rerank("cat", texts)
    for path in ("/rerank", "/reranking", "/v1/rerank", "/v1/reranking"):
        reply = ask(path, query="cat", documents=[{"text": texts[0]}, *texts[1:]], top_n=2)
        assert reply["results"] == [
            {"index": each.index, "relevance_score": each.score} for each in ranked[:2]
        ]
    assert ask("/rerank", query="cat", texts=texts, return_text=True, raw_scores=False) == [
        {"index": each.index, "score": pytest.approx(1 / (1 + np.exp(-each.score))), "text": each.document}
        for each in ranked
    ]
    assert len(ask("/rerank", query="cat", texts=["x" * 400], truncate=True)) == 1


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/completion", {}, "prompt"),
        ("/completion", {"prompt": []}, "empty"),
        ("/completion", {"prompt": [-1]}, "outside the vocabulary"),
        ("/completion", {"prompt": [1, [2]]}, "only ids and strings"),
        ("/completion", {"prompt": "x" * 5000, "stream": True}, "the context is 4096"),
        ("/completion", {"prompt": ["a"] * 100, "n_cmpl": 2}, "200 replies"),
        ("/completion", {"prompt": {"prompt_string": "a", "multimodal_data": ["AA=="]}}, "multimodal_data"),
        ("/completion", {"prompt": "a", "n_probs": 1, "post_sampling_probs": True}, "post_sampling_probs"),
        ("/completion", {"prompt": "a", "lora": [{"id": 0, "scale": 1}]}, "lora"),
        ("/completion", {"prompt": "a", "samplers": ["infill"]}, "top_k"),
        ("/completion", {"prompt": "a", "model": "encoder"}, "encoder"),
        ("/infill", {"input_prefix": "a"}, "input_suffix"),
        ("/infill", {**GAP, "prompt": "x" * 5000, "input_extra": [{"text": "a"}]}, "the context is 4096"),
        ("/infill", GAP | SUGGEST | {"ignore_eos": True}, "ignore_eos"),
        ("/tokenize", {"content": [10**30], "with_pieces": True}, "outside the vocabulary"),
        ("/detokenize", {"tokens": [-1]}, "token id"),
        ("/apply-template", {"messages": []}, "messages"),
        ("/embedding", {"content": []}, "empty"),
        ("/embedding", {"content": "a", "encoding_format": "base64"}, "encoding_format"),
        ("/embedding", {"content": "a", "model": "ranker"}, "/rerank"),
        ("/rerank", {"query": "a"}, "documents or texts"),
        ("/rerank", {"query": "a", "texts": ["x" * 400]}, "the context is 300"),
        ("/rerank", {"query": "a", "texts": [{"text": "a", "image": "AA=="}]}, "image"),
        ("/rerank", {"query": "a", "texts": ["a"], "model": "chat"}, "classifier"),
    ],
)
def test_a_bad_request_is_told_the_cause(server, path, body, cause):
    reply = server.post(path, **body)
    assert reply.status_code == reply.json()["error"]["code"] == 400
    assert cause in reply.json()["error"]["message"]


def test_a_command_line_for_llama_server_starts_it(files):
    line = "-c 0 -np 2 -ngl 99 -fa on -ub 512 -cb --jinja --metrics --embeddings --cache-reuse=256 --no-webui"
    with serving("-m", files["encoder"], *line.split(), "--pooling", "none") as server:
        assert [each for each in server.log if "no effect" in each] == [
            "note: -ngl has no effect, since Puna runs on the CPU\n"
        ]
        assert (server.http.get("/").status_code, server.http.get("/props").json()["total_slots"]) == (404, 2)
        (reply,) = server.post("/embedding", content="a cat").json()
    with puna.Model(files["encoder"], threads=1) as model:
        assert reply["embedding"] == model.embed("a cat", pooling="none", normalize=False).tolist()


def test_no_flag_of_the_server_is_dropped_as_idle():
    own = [name for each in get_command(app).commands["serve"].params for name in each.opts]
    assert "--swa-full" in own
    assert without_idle(own, ()) == own


def test_an_idle_flag_takes_nothing_that_is_not_its_own():
    arguments = ["-fa", "model.gguf", "--stop", "--jinja", "--jinja", "--", "-cb"]
    assert without_idle(arguments, {"--stop"}) == ["model.gguf", "--stop", "--jinja", "--", "-cb"]
