"""The same calls on `Llama` from both packages."""

import inspect
import json
from functools import partial
from importlib import import_module
from itertools import islice, product
from operator import attrgetter

import llama_cpp as theirs
import numpy as np
import pytest

import puna.llama_cpp as ours
from benchmarks.files import REPOSITORIES, model_file
from tests.llama_cpp.llama.calls import CITY, TOOLS, choice, prompt_of, write_endless_model

PACKAGES = (ours, theirs)
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"temperature": 0, "max_tokens": 8}
NAMED = {
    "alpaca": "alpaca", "chatml": "chatml", "gemma": "gemma", "llama-2": "llama2", "llama-3": "llama3",
    "mistral-instruct": "mistral_instruct", "qwen": "qwen", "zephyr": "zephyr", "vicuna": None,
    "chatml-function-calling": None,
}  # fmt: skip


def both(path, **arguments):
    return [
        each.Llama(str(path), n_threads=1, n_threads_batch=1, verbose=False, **arguments) for each in PACKAGES
    ]


@pytest.fixture(scope="module")
def real():
    return both(model_file("SmolLM2-135M", "F16"), logits_all=True)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """With SentencePiece's vocabulary, which needs BOS."""
    return both(write_endless_model(tmp_path_factory.mktemp("tiny") / "m.gguf"), logits_all=True)


def assert_alike(got, wanted):
    """But for ids and times. Log-probabilities differ by the rounding of F16 products."""
    if isinstance(wanted, dict):
        assert got.keys() == wanted.keys()
        for key in wanted.keys() - {"id", "created"}:
            assert_alike(got[key], wanted[key])
    elif isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair)
    else:
        assert got == (pytest.approx(wanted, abs=0.05) if isinstance(wanted, float | np.floating) else wanted)


def compare(pair, call):
    results = [call(llama, package) for llama, package in zip(pair, PACKAGES, strict=True)]
    assert_alike(*(each if isinstance(each, dict) else list(each) for each in results))


METHODS = [
    f"Llama.{name}" for name, _ in inspect.getmembers(theirs.Llama, inspect.isroutine) if name[0] != "_"
]
COMPANIONS = """Llama Llama.__call__ LlamaRAMCache LlamaDiskCache LlamaGrammar.from_string
    LlamaGrammar.from_file LlamaGrammar.from_json_schema LlamaTokenizer.encode LlamaTokenizer.tokenize
    LlamaTokenizer.detokenize llama_speculative.LlamaPromptLookupDecoding
    llama_chat_format.Jinja2ChatFormatter llama_chat_format.ChatFormatterResponse"""


@pytest.mark.parametrize("name", METHODS + COMPANIONS.split())
def test_arguments_have_the_same_order_and_defaults(name):
    got, wanted = (inspect.signature(attrgetter(name)(each)).parameters.values() for each in PACKAGES)
    assert [(each.name, each.kind, each.default) for each in got] == [
        (each.name, each.kind, each.default) for each in wanted
    ]


def test_typed_dictionaries_have_the_same_keys():
    shapes = {name: each for name, each in vars(theirs.llama_types).items() if hasattr(each, "__total__")}
    assert len(shapes) > 50
    for name, shape in shapes.items():
        assert getattr(ours, name).__required_keys__ == shape.__required_keys__, name
        assert getattr(ours, name).__optional_keys__ == shape.__optional_keys__, name


@pytest.mark.parametrize("models", ["real", "tiny"])
def test_facts_and_tokens(models, request):
    def facts(llama, _):
        names = ("n_ctx", "n_embd", "n_vocab", "token_bos", "token_eos", "token_nl", "pooling_type")
        yield from (getattr(llama, name)() for name in names)
        yield from (
            llama.metadata,
            llama.n_batch,
            llama.chat_format,
            llama.scores.shape,
            llama.input_ids.shape,
        )
        private = llama._model
        yield from (private.token_get_text(270), private.add_bos_token(), private.n_ctx_train())
        for add_bos, special in product([False, True], repeat=2):
            tokens = llama.tokenize("the café<|im_end|> 🦙\n".encode(), add_bos, special)
            yield from (tokens, llama.detokenize(tokens, special=special), llama.tokenizer().decode(tokens))

    compare(request.getfixturevalue(models), facts)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"stream": True},
        {"stop": "is", "model": "name"},
        {"echo": True},
        {"logprobs": 2},
        {"logprobs": 1, "stream": True},
        {"logit_bias": {7042: -100}},
        {"repeat_penalty": 1.5, "frequency_penalty": 0.5, "presence_penalty": 0.5},
        {"temperature": 3, "top_k": 1},
        {"typical_p": 0.01},
        {"stopping_criteria": lambda tokens, logits: len(tokens) >= 8},
        {"logits_processor": [lambda tokens, logits: logits + 99 * (np.arange(len(logits)) == tokens[-2])]},
    ],
    ids=" ".join,
)
def test_completions(real, arguments):
    compare(real, lambda llama, _: llama("The capital of France is", **GREEDY | arguments))
    assert real[0].eval_tokens == real[1].eval_tokens


@pytest.mark.parametrize("prompt", ["the thing", [1, 270, 280]])
def test_completions_after_bos(tiny, prompt):
    letters = 'root ::= [a-z ]+ "."'
    echo = {"echo": isinstance(prompt, str), "logprobs": 0}
    compare(
        tiny,
        lambda llama, package: llama(
            prompt, grammar=package.LlamaGrammar.from_string(letters, False), **GREEDY | echo
        ),
    )


@pytest.mark.parametrize(
    "arguments",
    [{}, {"stream": True}, {"max_tokens": None}, {"logprobs": True, "top_logprobs": 2}],
    ids=" ".join,
)
def test_chats(real, arguments):
    compare(real, lambda llama, _: llama.create_chat_completion(QUESTION, **GREEDY | arguments))


def test_openais_objects(real):
    compare(real, lambda llama, _: llama.create_chat_completion_openai_v1(QUESTION, **GREEDY).model_dump())
    said = real[0].create_chat_completion_openai_v1(QUESTION, **GREEDY).choices[0].message
    chunks = real[0].create_chat_completion_openai_v1([*QUESTION, said, *QUESTION], stream=True, **GREEDY)
    assert "Paris" in "".join(each.choices[0].delta.content or "" for each in chunks)


@pytest.mark.parametrize("chat_format", NAMED)
def test_named_formats_make_the_same_prompts(tiny, chat_format, monkeypatch):
    turns = [{"role": role, "content": f"the {role} "} for role in ("system", "user", "assistant", "user")]
    for llama in tiny:
        monkeypatch.setattr(llama, "chat_format", chat_format)
    for messages in (turns, turns[:2], turns[1:], turns[1:2]):
        got, wanted = (prompt_of(each, each.create_chat_completion(messages, max_tokens=1)) for each in tiny)
        if chat_format == "llama-2" and messages[0]["role"] != "system":
            assert wanted[: len(wanted) - len(got)] == tiny[1].tokenize(b" ")  # A BOS too many.
            wanted = wanted[-len(got) :]
        assert got == wanted
    odd = [
        turns[2],
        {"role": "user", "content": ""},
        turns[0],
        turns[1],
        {"role": "assistant", "content": ""},
    ]
    for name in filter(None, [NAMED[chat_format]]):
        got, wanted = (getattr(each.llama_chat_format, f"format_{name}")(odd) for each in PACKAGES)
        assert (got.prompt, got.stop) == (wanted.prompt, wanted.stop)


@pytest.mark.parametrize("chat_format", ["chat_template.default", "chatml", "chatml-function-calling"])
def test_a_named_call_and_a_schema(real, chat_format, monkeypatch):
    def replies(llama, _):
        monkeypatch.setattr(llama, "chat_format", chat_format)
        ask = partial(llama.create_chat_completion, [{"role": "user", "content": "Oslo"}], temperature=0)
        called = choice(ask(tools=TOOLS[1:], tool_choice={"type": "function", "function": {"name": "sun"}}))
        for function in (called["message"]["function_call"], called["message"]["tool_calls"][0]["function"]):
            function["arguments"] = json.loads(function["arguments"])  # Their spaces may differ.
        said = choice(ask(response_format={"type": "json_object", "schema": CITY}))
        return called, json.loads(said["message"]["content"])

    compare(real, replies)


def test_steps_and_states():
    def steps(llama, _):
        llama.eval(llama.tokenize(b"One, two, three,"))
        state = llama.save_state()
        yield from (llama.sample(temp=0), llama.sample(temp=0, idx=2), llama.n_tokens, len(llama.eval_logits))
        yield np.sort(llama.logits_to_logprobs(llama.scores[: llama.n_tokens]))[:, -3:].tolist()
        tokens = llama.generate([], temp=0, reset=False)
        yield from (*islice(tokens, 4), list(llama.eval_tokens))
        llama.load_state(state)
        yield from (state.n_tokens, state.scores.shape, list(llama.eval_tokens))

    # After any reply, the original's `sample` ignores its arguments and keeps that reply's.
    compare(both(model_file("SmolLM2-135M", "F16"), logits_all=True), steps)


@pytest.mark.parametrize(
    "call",
    [
        lambda llama: llama([9] * 512),
        lambda llama: llama.eval([9] * 600),
        lambda llama: llama.eval([-1]),
        lambda llama: llama.embed("a"),
        lambda llama: (llama.reset(), llama.sample()),
        lambda llama: llama.create_chat_completion(QUESTION, functions=[], function_call={"name": "f"}),
        lambda llama: type(llama)("absent.gguf", verbose=False),
        lambda llama: type(llama)(__file__, verbose=False),
    ],
)
def test_errors_have_the_same_types(tiny, call):
    with pytest.raises((ValueError, RuntimeError, AssertionError)) as wanted:
        call(tiny[1])
    with pytest.raises(wanted.type):
        call(tiny[0])


def test_prompt_lookup_makes_the_same_guesses():
    rng = np.random.default_rng(0)
    for length, size in product(range(40), range(1, 5)):
        tokens = rng.integers(0, 4, length, np.intc)
        modules = (import_module(f"{each.__name__}.llama_speculative") for each in PACKAGES)
        got, wanted = (module.LlamaPromptLookupDecoding(size, 5)(tokens).tolist() for module in modules)
        assert got == wanted


def test_a_tokenizer_from_transformers(real, monkeypatch):
    def reply(llama, package):
        tokenizer = package.llama_tokenizer.LlamaHFTokenizer.from_pretrained(REPOSITORIES["SmolLM2-135M"])
        monkeypatch.setattr(llama, "tokenizer_", tokenizer)
        return llama("The capital of France is", **GREEDY)

    compare(real, reply)


@pytest.mark.parametrize(("model", "pooling"), [("MiniLM-L6", -1), ("MiniLM-L6", 0), ("SmolLM2-135M", 3)])
def test_embeddings(model, pooling):
    pair = both(model_file(model, "F16"), embedding=True, pooling_type=pooling)
    responses = [llama.create_embedding(["A llama in the puna."]) for llama in pair]
    got, wanted = (np.array(each["data"][0].pop("embedding")) for each in responses)
    assert responses[0] == responses[1]
    assert got.shape == wanted.shape
    assert np.linalg.norm(got - wanted) < 0.01 * np.linalg.norm(wanted)
