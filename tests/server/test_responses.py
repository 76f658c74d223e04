"""OpenAI's Responses API, through its own client."""

import json
from itertools import groupby

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from puna.protocol.openai.responses.request import ResponseRequest

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
PLACE = {"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}
WEATHER = {"type": "function", "name": "weather", "parameters": PLACE, "strict": True}
CLOCK = {"type": "function", "name": "clock", "parameters": None, "strict": None}
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
SEARCH = {"type": "web_search"}
NO_END = [[2, False], [4, False]]


def saying(text):
    return {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}"}


def favouring(text):
    """Of the tiny model's tokens, those that spell bytes."""
    return [[5 + byte, 100] for byte in text.encode()]


def events(server, **body):
    response = server.post("/v1/responses", **body, stream=True)
    lines = [line for line in response.text.splitlines() if line and not line.startswith(":")]
    sent = [EVENT.validate_json(line.removeprefix("data: "), strict=True) for line in lines[1::2]]
    assert lines[::2] == [f"event: {each.type}" for each in sent]
    assert [each.sequence_number for each in sent] == list(range(len(sent)))
    return sent


def ask(server, **given):
    """The response and the outline of its events. Both must be valid, and agree."""
    body = {"model": "chat", "input": "hello", "max_output_tokens": 300, "seed": 1, **given}
    whole = Response.model_validate_json(server.post("/v1/responses", **body).text, strict=True)
    sent = events(server, **body)
    streamed = sent[-1].response
    assert [each.item for each in sent if each.type == "response.output_item.done"] == streamed.output
    assert [each.model_dump(exclude={"id"}) for each in streamed.output] == [
        each.model_dump(exclude={"id"}) for each in whole.output
    ]
    for item in streamed.output:
        pieces = [each.delta for each in sent if each.type.endswith(".delta") and each.item_id == item.id]
        fields = item.model_dump()
        assert "".join(pieces) == (
            item.content[0].text if "content" in fields else fields.get("arguments", fields.get("input"))
        )
    return whole, [name.removeprefix("response.") for name, _ in groupby(each.type for each in sent)]


def test_text(server):
    response, outline = ask(server, **saying("héllo 世界 🙂"), instructions="Be brief.", metadata={"a": "b"})
    assert (response.output_text, response.status) == ("héllo 世界 🙂", "completed")
    assert (response.instructions, response.metadata) == ("Be brief.", {"a": "b"})
    assert outline == [
        "created", "in_progress", "output_item.added", "content_part.added", "output_text.delta",
        "output_text.done", "content_part.done", "output_item.done", "completed",
    ]  # fmt: skip


@pytest.mark.parametrize("limit", [0, 3])
def test_the_limit_makes_it_incomplete(server, limit):
    response, outline = ask(server, **saying("0123456789"), max_output_tokens=limit)
    assert "0123456789"[:limit].startswith(response.output_text)
    assert response.usage.output_tokens == limit
    assert response.status == response.output[0].status == outline[-1] == "incomplete"
    assert response.incomplete_details.reason == "max_output_tokens"


def test_usage_is_that_of_the_same_chat(client):
    system = "be kind " * 20
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "hello"}]
    chat = client.chat.completions.create(model="chat", messages=messages, extra_body=saying("123")).usage
    usage = client.responses.create(
        model="chat", instructions=system, input="hello", extra_body=saying("123")
    ).usage
    assert (usage.input_tokens, usage.total_tokens) == (chat.prompt_tokens, chat.total_tokens)
    assert usage.input_tokens_details.cached_tokens > usage.input_tokens / 2


def test_logprobs(server):
    response, _ = ask(server, **saying("123"), top_logprobs=2, include=["message.output_text.logprobs"])
    entries = response.output[0].content[0].logprobs
    assert "123" in "".join(each.token for each in entries)
    assert [len(each.top_logprobs) for each in entries] == [2] * response.usage.output_tokens


def test_reasoning(server):
    request = {"model": "thinker", "logit_bias": favouring("<"), "max_output_tokens": 20, **saying("ok")}
    response, outline = ask(server, **request, reasoning={"effort": "low", "summary": "auto"})
    [item] = response.output
    assert (item.type, set(item.content[0].text)) == ("reasoning", {"<"})
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < 20
    assert outline[3:7] == [
        "content_part.added",
        "reasoning_text.delta",
        "reasoning_text.done",
        "content_part.done",
    ]
    assert [each.type for each in ask(server, **request, reasoning={"effort": "none"})[0].output] == [
        "message"
    ]


@pytest.mark.parametrize(
    "choice",
    [
        {"tools": [WEATHER, SEARCH], "tool_choice": "required"},
        {"tools": [CLOCK, WEATHER], "tool_choice": {"type": "function", "name": "weather"}},
        {
            "tools": [CLOCK, WEATHER],
            "tool_choice": {
                "type": "allowed_tools",
                "mode": "required",
                "tools": [{"type": "function", "name": "weather"}],
            },
        },
    ],
)
def test_a_call(server, choice):
    response, outline = ask(server, **choice, parallel_tool_calls=False)
    [call] = response.output
    assert (call.name, json.loads(call.arguments), call.status) == ("weather", {"city": "Oslo"}, "completed")
    assert outline[2:] == [
        "output_item.added", "function_call_arguments.delta", "function_call_arguments.done",
        "output_item.done", "completed",
    ]  # fmt: skip


def test_several_calls(server):
    response, _ = ask(server, tools=[CLOCK], tool_choice="required", logit_bias=NO_END)
    first, second, *_ = response.output
    assert (first.name, second.name, first.status) == ("clock", "clock", "completed")
    assert first.call_id != second.call_id


def test_a_call_that_is_cut_off_can_be_sent_back(server, client):
    far = WEATHER | {"parameters": PLACE | {"properties": {"city": {"const": "7" * 300}}}}
    response, _ = ask(server, tools=[far], tool_choice="required", max_output_tokens=150)
    [call] = response.output
    assert call.status == response.status == "incomplete"
    assert call.arguments.endswith("777")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "bad arguments"}
    items = [{"role": "user", "content": "hello"}, call, result]
    assert client.responses.create(model="chat", input=items, extra_body=saying("oh")).output_text == "oh"


def test_a_namespace(server):
    tools = [{"type": "namespace", "name": "sky", "description": "Above", "tools": [WEATHER]}]
    [call] = ask(server, tools=tools, tool_choice="required", parallel_tool_calls=False)[0].output
    assert (call.namespace, call.name) == ("sky", "weather")


def test_a_custom_tool(server):
    request = {"tools": [PATCH], "tool_choice": {"type": "custom", "name": "patch"}}
    [call] = ask(server, **request, logit_bias=favouring("7"), max_output_tokens=100)[0].output
    assert (call.type, call.name, set(call.input)) == ("custom_tool_call", "patch", {"7"})


def test_the_clients_helpers(client):
    class Place(pydantic.BaseModel):
        is_cold: bool

    request = {"model": "chat", "input": "hello", "max_output_tokens": 300}
    assert isinstance(client.responses.parse(**request, text_format=Place).output_parsed, Place)
    with client.responses.stream(**request, text_format=Place) as stream:
        first = stream.get_final_response()
    assert isinstance(first.output_parsed, Place)
    request["input"] = [
        {"role": "user", "content": "hello"},
        *first.output,
        {"role": "user", "content": "and?"},
    ]
    tools = {"tools": [openai.pydantic_function_tool(Place)], "tool_choice": "required"}
    with client.responses.stream(**request, **tools, parallel_tool_calls=False) as stream:
        assert isinstance(stream.get_final_response().output[0].parsed_arguments, Place)


def test_an_agents_history(server):
    def said(role, text, kind="input_text"):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    body = {
        "instructions": "You code.",
        "input": [
            said("developer", "Ask first."),
            said("user", "In /src."),
            {"role": "user", "content": "Fix it."},
            {
                "type": "reasoning",
                "summary": [],
                "content": [{"type": "reasoning_text", "text": "Hm."}],
                "encrypted_content": None,
            },
            said("assistant", "Looking.", "output_text"),
            {"type": "function_call", "call_id": "a", "namespace": "sky", "name": "clock", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+x"},
            {
                "type": "function_call_output",
                "call_id": "a",
                "output": [{"type": "input_text", "text": "noon"}],
            },
            {"type": "custom_tool_call_output", "call_id": "b", "output": "done"},
            said("developer", "Hurry."),
        ],
        "tools": [CLOCK, PATCH, SEARCH],
        "reasoning": None,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "key",
        "text": {"verbosity": "low"},
    }
    functions = {
        "a": {"name": "sky.clock", "arguments": "{}"},
        "b": {"name": "patch", "arguments": {"input": "+x"}},
    }
    calls = [{"id": key, "type": "function", "function": each} for key, each in functions.items()]
    assert ResponseRequest.model_validate(body).messages() == [
        {"role": "system", "content": "You code.\n\nAsk first."},
        {"role": "user", "content": "In /src.\n\nFix it."},
        {"role": "assistant", "content": "Looking.", "reasoning_content": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "noon"},
        {"role": "tool", "tool_call_id": "b", "content": "done"},
        {"role": "user", "content": "Hurry."},
    ]
    assert [tool.type for tool in ask(server, **body, max_output_tokens=2)[0].tools] == [
        "function",
        "custom",
        "web_search",
    ]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id is not supported"),
        ({"conversation": {"id": "conv_1"}}, "conversation is not supported"),
        ({"background": True}, "background is not supported"),
        ({"input": [{"id": "msg_1"}]}, "input[0]: item_reference is not supported"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]},
            "'input_image' is not",
        ),
        (
            {"input": [{"type": "function_call_output", "output": [{"type": "input_file"}]}]},
            "'input_file' is not",
        ),
        ({"input": [{"type": "web_search_call"}]}, "'web_search_call' is not"),
        ({"input": [{"content": "hello"}]}, "role: Field required"),
        ({"input": []}, "something to answer"),
        ({"tools": [SEARCH], "tool_choice": SEARCH}, "no built-in tools"),
        ({"tools": [CLOCK], "tool_choice": {"type": "function", "name": "other"}}, "unknown tool 'other'"),
        ({"tools": [{"type": "function", "function": {"name": "clock"}}]}, "name must be"),
        ({"text": {"format": {"type": "json_schema", "name": "x"}}}, "needs its schema"),
        ({"input": "7" * 5000}, "the context is 4096"),
    ],
)
def test_refusals_come_before_the_stream(server, given, words):
    response = server.post("/v1/responses", **{"model": "chat", "input": "hello", "stream": True, **given})
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_a_failure_in_the_stream(server, client):
    dead_end = {"grammar": 'root ::= "1" endless\nendless ::= endless'}
    *_, error, failed = events(server, model="chat", input="hello", **dead_end)
    assert (error.type, failed.response.status) == ("error", "failed")
    assert failed.response.error.message == error.message
    stream = client.responses.create(model="chat", input="hello", stream=True, extra_body=dead_end)
    with pytest.raises(openai.APIError, match="dead end"):
        list(stream)
