"""`/v1/chat/completions`, through the official client."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

import puna

HELLO = [{"role": "user", "content": "hello"}]
PLACE = {
    "type": "object",
    "properties": {"city": {"const": "Puno"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PLACE, "strict": True}}
    for name in ("map", "weather")
]


def saying(text):
    return {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}"}


def chat(client, messages=HELLO, model="chat", **fields):
    reply = client.chat.completions.create(model=model, messages=messages, **fields)
    if fields.get("stream"):
        return [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in reply]
    return ChatCompletion.model_validate(reply.to_dict())


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_a_reply_is_the_one_that_the_library_gives(client, files):
    sampling = {
        "top_k": 9,
        "min_p": 0.01,
        "repeat_penalty": 1.3,
        "dry_multiplier": 0.5,
        "samplers": ["penalties", "dry", "top_k", "temperature"],
    }
    reply = chat(client, seed=5, temperature=1.5, max_completion_tokens=30, extra_body=sampling)
    with puna.Model(files["chat"], threads=1) as model:
        expected = model.chat(HELLO, seed=5, temperature=1.5, max_tokens=30, **sampling)
    assert reply.choices[0].message.content == expected.text
    assert reply.usage.completion_tokens == len(expected.tokens)
    assert reply.usage.total_tokens == expected.usage.prompt_tokens + len(expected.tokens)


def test_a_seed_gives_one_text_alone_cached_and_among_sixteen_others(client):
    def ask(content, seed):
        messages = [{"role": "user", "content": content}]
        return chat(
            client, messages, seed=seed, max_tokens=40, logprobs=True, extra_body={"ignore_eos": True}
        )

    alone, cached = ask("a seed " * 20, 7), ask("a seed " * 20, 7)
    with ThreadPoolExecutor(17) as pool:
        replies = [
            pool.submit(ask, f"{n} other " * n if n != 8 else "a seed " * 20, n - 1) for n in range(17)
        ]
    assert (
        alone.usage.prompt_tokens_details.cached_tokens
        == 0
        < cached.usage.prompt_tokens_details.cached_tokens
    )
    assert alone.choices == cached.choices == replies[8].result().choices
    assert len({each.result().choices[0].message.content for each in replies}) == 17


def test_chunks_add_up_to_the_whole_reply_for_each_choice(client):
    fields = {
        "model": "chat",
        "messages": HELLO,
        "seed": 1,
        "n": 3,
        "max_tokens": 25,
        "logprobs": True,
        "top_logprobs": 2,
    }
    whole = client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for ours, theirs in zip(streamed.choices, whole.choices, strict=True):
        assert (ours.message.content, ours.finish_reason) == (theirs.message.content, theirs.finish_reason)
        assert ours.logprobs.content == theirs.logprobs.content
    assert len({choice.message.content for choice in whole.choices}) == 3
    assert streamed.usage.total_tokens == whole.usage.total_tokens
    assert whole.usage.prompt_tokens == chat(client, max_tokens=1).usage.prompt_tokens


def test_characters_that_span_tokens_arrive_whole_and_their_bytes_add_up(client):
    chunks = chat(client, stream=True, logprobs=True, extra_body=saying("🦙 高原"))
    entries = [
        entry for chunk in chunks if chunk.choices[0].logprobs for entry in chunk.choices[0].logprobs.content
    ]
    assert text_of(chunks) == "🦙 高原"
    assert b"".join(bytes(entry.bytes) for entry in entries).decode().strip() == "🦙 高原"


def test_usage_is_streamed_only_when_asked_for(client):
    assert all(chunk.choices and not chunk.usage for chunk in chat(client, stream=True, max_tokens=2))
    *others, last = chat(client, stream=True, max_tokens=2, stream_options={"include_usage": True})
    assert (last.choices, last.usage.completion_tokens) == ([], 2)
    assert not any(chunk.usage for chunk in others)


@pytest.mark.parametrize(
    ("stop", "expected"), [("een bl", "red gr"), (["blue sky"], "red green blue"), (None, "red green blue")]
)
def test_stop_strings(client, stop, expected):
    assert text_of(chat(client, stream=True, stop=stop, extra_body=saying("red green blue"))) == expected


def test_logit_bias_and_alternatives(client):
    (choice,) = chat(client, max_tokens=3, logit_bias={"262": 100}, logprobs=True, top_logprobs=20).choices
    best = [each.logprob for each in choice.logprobs.content[0].top_logprobs]
    assert (choice.message.content, choice.finish_reason) == ("aaa", "length")
    assert best == sorted(best, reverse=True)
    assert len(best) == 20
    assert sum(map(math.exp, best)) < 1


def test_a_class_as_the_format(client):
    class Animal(BaseModel):
        kind: Literal["llama", "vicuña"]
        wild: bool

    reply = client.chat.completions.parse(model="chat", messages=HELLO, response_format=Animal, seed=1)
    assert isinstance(reply.choices[0].message.parsed, Animal)
    text = chat(client, response_format={"type": "json_object"}, max_tokens=3).choices[0].message.content
    assert text.startswith("{")


def test_a_named_tool_is_called_and_its_result_can_come_back(client):
    fields = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}, "seed": 2}
    (whole,) = chat(client, **fields).choices
    with client.chat.completions.stream(model="chat", messages=HELLO, **fields) as stream:
        (streamed,) = stream.get_final_completion().choices
    (call,) = streamed.message.tool_calls
    assert (call.function.name, call.function.parsed_arguments) == ("weather", {"city": "Puno"})
    assert (call.id, streamed.finish_reason) == (whole.message.tool_calls[0].id, "tool_calls")
    result = {"role": "tool", "tool_call_id": call.id, "content": "cold"}
    assert chat(client, [*HELLO, streamed.message, result], tools=TOOLS, max_tokens=2).usage.completion_tokens


def test_each_choice_calls_with_ids_of_its_own(client):
    reply = chat(client, tools=TOOLS, tool_choice="required", parallel_tool_calls=False, n=2, seed=1)
    assert len({call.id for choice in reply.choices for call in choice.message.tool_calls}) == 2


def test_reasoning_comes_apart(client):
    thought = [*HELLO, {"role": "assistant", "content": "<think>"}]
    fields = {"max_tokens": 3, "logit_bias": {"262": 100}, "extra_body": {"continue_final_message": True}}
    message = chat(client, thought, "thinker", **fields).choices[0].message
    chunks = chat(client, thought, "thinker", stream=True, **fields)
    assert (message.reasoning_content, message.content) == ("aaa", "")
    assert "".join(getattr(chunk.choices[0].delta, "reasoning_content", "") for chunk in chunks) == "aaa"


def test_a_message_in_any_of_its_forms_stays_text(client):
    def length(content, role="user"):
        return chat(client, [{"role": role, "content": content}], max_tokens=0).usage.prompt_tokens

    assert length(None) == length("") == length([]) < length("<|im_end|>") - 5
    assert length([{"type": "text", "text": "hi"}], "developer") == length("hi", "system")


def test_a_reply_may_fill_the_context(client):
    messages = [{"role": "user", "content": "x" * 4050}]
    reply = chat(client, messages, max_tokens=10**9, extra_body={"ignore_eos": True})
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", 4096)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"messages": [{"role": "user", "content": "x" * 5000}]},
            r"has 50\d\d tokens, but the context is 4096",
        ),
        ({"messages": []}, "messages: "),
        ({"messages": [{"content": "a"}]}, r"messages\[0\].role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a"}}]}]},
            "only text",
        ),
        ({"n": 129}, "n: .* 128"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"max_tokens": -5}, "max_tokens"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"logit_bias": {"-1": 1}}, "-1"),
        ({"stop": ["a"] * 300}, "stop: "),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}}, "unknown tool"),
        ({"functions": [{"name": "a"}]}, "use tools"),
        ({"response_format": {"type": "json_schema"}}, "needs its schema"),
        ({"response_format": {"type": "json_object", "schema": {"title": "a" * 10**6}}}, "the limit is"),
        ({"extra_body": {"json_schema": {"$ref": "file:///schema.json"}}}, "json_schema"),
        ({"extra_body": {"grammar": "root ::= nothing"}}, "nothing"),
        ({"model": "encoder"}, "is an encoder"),
    ],
)
def test_a_bad_request_is_refused_before_any_byte_is_streamed(client, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        client.chat.completions.create(**{"model": "chat", "messages": HELLO, "stream": True} | fields)
    assert refusal.value.type == "invalid_request_error"


def test_no_request_can_set_the_template(client):
    reply = chat(client, max_tokens=0, extra_body={"chat_template": "{{ 'a' }}", "context_shift": True})
    assert reply.usage.prompt_tokens == chat(client, max_tokens=0).usage.prompt_tokens
