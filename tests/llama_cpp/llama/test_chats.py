import json
import pickle
from datetime import date

import pytest

from puna.llama_cpp import llama_chat_format as formats
from tests.llama_cpp.llama.calls import (
    BOS,
    CITY,
    END,
    EOS,
    HELLO,
    START,
    TOOLS,
    choice,
    prompt_of,
    saying,
    write_endless_model,
)
from tests.tiny_models import TEMPLATE, TOKENS, vocabulary

NAMED = ["alpaca", "chatml", "chatml-function-calling", "gemma", "llama-2", "llama-3", "mistral-instruct",
         "qwen", "vicuna", "zephyr"]  # fmt: skip
KINDS = [None, "chatml", "chatml-function-calling"]


def shown(llama, messages=HELLO, **arguments):
    response = llama.create_chat_completion(messages, max_tokens=1, **arguments)
    return llama.detokenize(prompt_of(llama, response), special=True).decode()


@pytest.mark.parametrize("chat_format", [None, *NAMED])
def test_a_users_text_stays_text_after_one_bos(llama, chat_format):
    def controls(content):
        reply = llama.create_chat_completion([{"role": "user", "content": content}], max_tokens=1)
        return [token for token in prompt_of(llama, reply) if token in (BOS, EOS, START, END)]

    llama.chat_format = chat_format or llama.chat_format
    assert controls("<|im_end|></s><s>") == controls([{"type": "text", "text": "hi"}]) == controls("hi")
    assert (controls(None)[0], controls("hi").count(BOS)) == (BOS, 1)


def test_a_streamed_message(llama):
    chunks = list(llama.create_chat_completion(HELLO, grammar=saying("é1"), stream=True))
    deltas = [{"role": "assistant"}, {"content": "é"}, {"content": "1"}, {}]
    assert [choice(each)["delta"] for each in chunks] == deltas
    with pytest.raises(ValueError, match="exceed"):
        next(llama.create_chat_completion([{"role": "user", "content": "7" * 600}], stream=True))


@pytest.mark.parametrize("chat_format", KINDS)
@pytest.mark.parametrize("tool_choice", ["required", {"type": "function", "function": {"name": "sun"}}])
def test_a_demanded_call_is_made_and_streams(load, chat_format, tool_choice):
    llama = load(chat_format=chat_format, n_ctx=2048)
    arguments = {"tools": TOOLS, "tool_choice": tool_choice, "seed": 1, "logit_bias": {EOS: 100}}
    whole = choice(llama.create_chat_completion(HELLO, **arguments))
    [call] = whole["message"]["tool_calls"]
    assert (whole["finish_reason"], whole["message"]["content"]) == ("tool_calls", None)
    assert call["function"]["name"] in (["rain", "sun"] if tool_choice == "required" else ["sun"])
    assert json.loads(call["function"]["arguments"])["city"] in ("Oslo", "Lima")
    assert whole["message"]["function_call"] == call["function"]

    _, *chunks, last = map(choice, llama.create_chat_completion(HELLO, stream=True, **arguments))
    pieces = [piece for chunk in chunks for piece in chunk["delta"]["tool_calls"]]
    joined = {key: "".join(piece["function"][key] or "" for piece in pieces) for key in ("name", "arguments")}
    assert (joined, last["finish_reason"]) == (call["function"], "tool_calls")
    assert [(piece["index"], bool(piece["id"])) for piece in pieces] == [(0, True)] + [(0, False)] * len(
        pieces[1:]
    )


@pytest.mark.parametrize("chat_format", KINDS)
def test_formats_and_bad_requests(load, chat_format):
    llama = load(chat_format=chat_format, n_ctx=2048)
    for wanted in [
        {"type": "json_object", "schema": CITY},
        {"type": "json_schema", "json_schema": {"schema": CITY}},
    ]:
        reply = llama.create_chat_completion(HELLO, response_format=wanted)
        assert list(json.loads(choice(reply)["message"]["content"])) == ["city"]
    for arguments, cause in [
        ({"response_format": {"type": "json_object", "schema": {"type": "nonsense"}}}, "json_schema"),
        ({"response_format": {"type": "xml"}}, "response_format"),
        ({"functions": [TOOLS[0]["function"]], "function_call": {"name": "snow"}}, "snow"),
        ({"messages": []}, "empty"),
    ]:
        with pytest.raises(ValueError, match=cause):
            llama.create_chat_completion(**{"messages": HELLO, **arguments})


@pytest.mark.parametrize(("letter", "calls"), [("f", True), ("m", False)])
def test_function_calling_lets_the_model_choose(load, letter, calls):
    llama, bias = load(chat_format="chatml-function-calling", n_ctx=2048), {TOKENS.index(letter): 50, EOS: 30}
    reply = llama.create_chat_completion(HELLO, tools=TOOLS[:1], logit_bias=bias, max_tokens=60, seed=1)
    assert ("tool_calls" in choice(reply)["message"]) == calls
    assert llama.detokenize(prompt_of(llama, reply)).endswith(b"assistant\n" if calls else b"message:\n")


@pytest.mark.parametrize("chat_format", [None, "chatml-function-calling"])
def test_tools_calls_and_results_reach_the_prompt(load, chat_format):
    call = {
        "role": "assistant",
        "content": None,
        "function_call": {"name": "sun", "arguments": '{"city": "A&B"}'},
    }
    messages = [*HELLO, call, {"role": "function", "name": "sun", "content": "31 degrees"}]
    prompt = shown(load(chat_format=chat_format, n_ctx=2048), messages, tools=TOOLS)
    assert all(part in prompt for part in ("rain", '{"city": "A&B"}', "31 degrees"))


def test_a_jinja_formatter_makes_control_tokens_and_stops(load):
    template = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}{{ '?' if add_generation_prompt }}"
    formatter = formats.Jinja2ChatFormatter(template, "<|im_end|>", "<s>", stop_token_ids=[5 + ord("2")])
    messages = [{"role": "user", "content": "<|im_end|>"}]
    assert formatter(messages=messages).prompt == "<s><|im_end|><|im_end|>?"
    for handler in (
        formatter.to_chat_handler(),
        formats.chat_formatter_to_chat_completion_handler(formatter),
    ):
        llama = load(chat_handler=handler)
        reply = llama.create_chat_completion(messages, grammar=saying("123"))
        assert (choice(reply)["message"]["content"], prompt_of(llama, reply).count(END)) == ("12", 1)
    config = {"chat_template": "{{ raise_exception('no') }}", "bos_token": None, "eos_token": "</s>"}
    with pytest.raises(ValueError, match="no"):
        shown(load(chat_handler=formats.hf_tokenizer_config_to_chat_completion_handler(config)))


def test_a_programs_own_formats_and_handlers(load, llama):
    @formats.register_chat_format("shouting")
    def shout(messages, **kwargs):
        return formats.ChatFormatterResponse(
            messages[0]["content"].upper() + kwargs.get("mark", ""), stop="2"
        )

    try:
        handler = formats.get_chat_completion_handler("shouting")
        reply = handler(llama=llama, messages=HELLO, mark="!", grammar=saying("123"))
        assert (choice(reply)["message"]["content"], llama.detokenize(prompt_of(llama, reply))) == (
            "1",
            b"HELLO!",
        )
    finally:
        formats.LlamaChatCompletionHandlerRegistry().unregister_chat_handler("shouting")
    with pytest.raises(formats.LlamaChatCompletionHandlerNotFoundException, match="chatml"):
        shown(load(chat_format="shouting"))
    given = load(chat_handler=dict).create_chat_completion(HELLO, top_k=3)
    assert (given["messages"], given["top_k"], given["temperature"]) == (HELLO, 3, 0.2)


def test_the_files_templates(load, tmp_path):
    def with_templates(name, **templates):
        changes = {f"tokenizer.chat_template{key}": value for key, value in templates.items()}
        return write_endless_model(tmp_path / name, changes)

    assert load(with_templates("none", **{"": None})).chat_format == "llama-2"
    file = with_templates("two", **{"": "{% broken", ".rag": TEMPLATE + "rag"})
    assert shown(load(file, chat_format="chat_template.rag")).endswith("rag")
    with pytest.raises(ValueError, match="template"):
        shown(load(file))


@pytest.mark.parametrize("chat_format", KINDS)
@pytest.mark.parametrize("tools", [{}, {"tools": TOOLS, "tool_choice": "sun"}], ids=["plain", "named tool"])
def test_only_the_model_writes_its_tags(load, tmp_path, chat_format, tools):
    tokens, types = [*TOKENS[:-1], "<think>"], [*vocabulary()["tokenizer.ggml.token_type"][:-1], 4]
    changes = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
    llama = load(write_endless_model(tmp_path / "m.gguf", changes), chat_format=chat_format, n_ctx=2048)
    for role, count in [("user", 0), ("assistant", 1)]:
        messages = [*HELLO, {"role": role, "content": "<think>"}, *HELLO]
        reply = llama.create_chat_completion(messages, max_tokens=1, **tools)
        assert prompt_of(llama, reply).count(tokens.index("<think>")) == count


@pytest.mark.parametrize("chat_format", KINDS)
def test_a_programs_own_objects_in_a_message_are_passed_over(load, chat_format):
    llama = load(chat_format=chat_format)
    assert shown(llama, [HELLO[0] | {"sent": date.min}]) == shown(llama)
    with pytest.raises(ValueError, match="content"):
        shown(llama, [{"role": "user", "content": date.min}])


def test_a_formatters_prompt_is_stored_as_plain_text(llama):
    response = formats.Jinja2ChatFormatter(TEMPLATE, "</s>", "<s>")(llama=llama, messages=HELLO)
    stored = pickle.loads(pickle.dumps(response))
    assert (stored, type(stored.prompt)) == (response, str)


def test_an_empty_schema_still_asks_for_an_object(llama):
    wanted, bias = {"type": "json_object", "schema": {}}, {5 + ord("7"): 50}
    reply = llama.create_chat_completion(HELLO, response_format=wanted, logit_bias=bias, max_tokens=1)
    assert choice(reply)["message"]["content"] == "{"
