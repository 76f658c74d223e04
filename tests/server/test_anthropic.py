"""Anthropic's Messages API, through its own client."""

import json

import anthropic
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

from puna.protocol.anthropic.request import MessageRequest

EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
HELLO = [{"role": "user", "content": "hello"}]
PLACE = {"city": {"const": "Oslo"}, "unit": {"const": "celsius"}}
WEATHER = {"name": "weather", "input_schema": {"type": "object", "properties": PLACE, "required": [*PLACE]}}
CLOCK = {"name": "clock", "description": "The time", "input_schema": {"type": "object", "properties": {}}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}


@pytest.fixture(scope="module")
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


def saying(text):
    return {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}"}


def ask(claude, extra=None, **given):
    """The reply, which must be valid, and the same whole and streamed."""
    request = {"model": "chat", "messages": HELLO, "max_tokens": 300, **given}
    request["extra_body"] = {"seed": 1, **(extra or {})}
    whole = Message.model_validate(claude.messages.with_raw_response.create(**request).json(), strict=True)
    with claude.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    assert [each.model_dump(exclude_none=True) for each in streamed.content] == [
        each.model_dump(exclude_none=True) for each in whole.content
    ]
    assert (streamed.stop_reason, streamed.stop_sequence) == (whole.stop_reason, whole.stop_sequence)
    assert streamed.usage.output_tokens == whole.usage.output_tokens
    return whole


def events(response):
    lines = [line for line in response.text.splitlines() if line and not line.startswith(":")]
    bodies = [json.loads(line.removeprefix("data: ")) for line in lines[1::2]]
    assert lines[::2] == [f"event: {body['type']}" for body in bodies]
    return bodies


def prompt(**given):
    return MessageRequest.model_validate({"messages": HELLO, **given}).prompt({})


def test_text(claude):
    reply = ask(claude, saying("héllo 世界 🙂"))
    assert (reply.content[0].text, reply.stop_reason, reply.model) == ("héllo 世界 🙂", "end_turn", "chat")


def test_a_stop_sequence_is_named(claude):
    reply = ask(claude, saying("red green blue"), stop_sequences=["sky", "een"])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == (
        "red gr",
        "stop_sequence",
        "een",
    )


@pytest.mark.parametrize("limit", [0, 3])
def test_max_tokens(claude, limit):
    reply = ask(claude, saying("0123456789"), max_tokens=limit)
    assert "0123456789"[:limit].startswith("".join(block.text for block in reply.content))
    assert len(reply.content) == bool(limit)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", limit)


def test_usage_adds_up_to_the_count(claude):
    request = {"model": "chat", "messages": HELLO, "system": "be brief " * 20, "tools": [WEATHER]}
    count = claude.messages.count_tokens(**request).input_tokens
    claude.messages.create(**request, max_tokens=1)
    usage = claude.messages.create(**request, max_tokens=1).usage
    start, *_, end, _ = claude.messages.create(**request, max_tokens=1, stream=True)
    for each in (usage, start.message.usage, end.usage):
        assert each.cache_read_input_tokens > count / 2
        assert each.input_tokens + each.cache_read_input_tokens + each.cache_creation_input_tokens == count


def test_a_long_prompt_is_counted_but_not_answered(claude):
    request = {"model": "chat", "messages": [{"role": "user", "content": "7" * 5000}]}
    count = claude.messages.count_tokens(**request).input_tokens
    with pytest.raises(anthropic.BadRequestError, match=f"prompt is too long: .*{count}.*4096"):
        claude.messages.create(**request, max_tokens=1, stream=True)


def test_a_full_context_is_told_from_the_limit(claude):
    spent = claude.messages.count_tokens(
        model="chat", messages=[{"role": "user", "content": ""}]
    ).input_tokens
    messages = [{"role": "user", "content": "7" * (4092 - spent)}]
    assert ask(claude, saying("0123456789"), messages=messages).stop_reason == "model_context_window_exceeded"


def test_thinking_comes_only_when_it_is_asked_for(claude):
    # The model may think freely before a constraint, so a prefill opens the thought.
    request = {"model": "thinker", "messages": [*HELLO, {"role": "assistant", "content": "<think>a"}]}
    request |= {"max_tokens": 8}
    [block] = ask(claude, **request, thinking={"type": "enabled", "budget_tokens": 1024}).content
    assert block.type == "thinking"
    assert block.thinking
    assert block.signature
    assert ask(claude, **request).content == []
    assert prompt()[1]["reasoning"] == prompt(thinking={"type": "disabled"})[1]["reasoning"] == "off"
    assert MessageRequest(messages=HELLO).prompt({"reasoning": "on"})[1]["reasoning"] == "on"


@pytest.mark.parametrize(
    "choice", [{"type": "any", "disable_parallel_tool_use": True}, {"type": "tool", "name": "weather"}]
)
def test_a_call_and_its_result(claude, choice):
    tools = [WEATHER, SEARCH]
    reply = ask(claude, tools=tools, tool_choice=choice)
    [call] = reply.content
    assert (call.name, call.input) == ("weather", {"city": "Oslo", "unit": "celsius"})
    assert reply.stop_reason == "tool_use"
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "cold"}
    messages = [
        *HELLO,
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": [result]},
    ]
    answer = ask(claude, saying("brr"), messages=messages, tools=tools, tool_choice={"type": "none"})
    assert answer.content[0].text == "brr"


def test_a_call_that_is_cut_off(claude):
    request = {"tools": [WEATHER], "tool_choice": {"type": "tool", "name": "weather"}}
    length = ask(claude, **request).usage.output_tokens
    replies = [ask(claude, **request, max_tokens=limit) for limit in range(length - 45, length - 5, 8)]
    assert {reply.stop_reason for reply in replies} == {"max_tokens"}
    assert {"city": "Oslo"} in [
        block.input for reply in replies for block in reply.content if block.type == "tool_use"
    ]


def test_the_events_of_several_calls(server):
    no_end = [[token, False] for token in (2, 4)]
    body = {"model": "chat", "messages": HELLO, "tools": [CLOCK], "tool_choice": {"type": "any"}}
    sent = events(server.post("/v1/messages", **body, stream=True, max_tokens=300, logit_bias=no_end, seed=1))
    outline = [
        (each.type, getattr(each, "index", None))
        for each in (EVENT.validate_python(each, strict=True) for each in sent)
    ]
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert list(dict.fromkeys(outline))[:7] == [
        ("message_start", None),
        *((name, at) for at in (0, 1) for name in block),
    ]
    assert outline[-2:] == [("message_delta", None), ("message_stop", None)]
    assert sent[1]["content_block"]["name"] == "clock"


def test_structured_output(claude):
    class Place(pydantic.BaseModel):
        is_cold: bool

    reply = claude.messages.parse(model="chat", messages=HELLO, max_tokens=200, output_format=Place)
    assert isinstance(reply.parsed_output, Place)
    earlier = {"output_format": {"type": "json_schema", "schema": {"const": 7}}}
    assert ask(claude, earlier).content[0].text == "7"


def test_a_final_assistant_message_is_continued(claude):
    def count(*more):
        return claude.messages.count_tokens(model="chat", messages=[*HELLO, *more]).input_tokens

    assert count({"role": "assistant", "content": "123"}) == count() + 3
    assert count({"role": "assistant", "content": []}) == count()


def test_an_agents_history(claude):
    cached = {"cache_control": {"type": "ephemeral"}}
    system = ["x-anthropic-billing-header: cch=1f;", "You code.", "Be brief."]
    calls = [{"type": "tool_use", "id": name, "name": "clock", "input": {"zone": None}} for name in "ab"]
    thoughts = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
    ]
    results = [
        {
            "type": "tool_result",
            "tool_use_id": "a",
            "content": [{"type": "text", "text": "noon"}, {"type": "tool_reference", "tool_name": "clock"}],
        },
        {"type": "text", "text": "Go on.", **cached},
        {"type": "tool_result", "tool_use_id": "b", "content": "broken", "is_error": True},
    ]
    request = {
        "system": [{"type": "text", "text": text, **cached} for text in system],
        "messages": [
            *HELLO,
            {"role": "assistant", "content": [*thoughts, {"type": "text", "text": "Looking."}, *calls]},
            {"role": "user", "content": results},
            {"role": "system", "content": "Hurry."},
        ],
        "tools": [CLOCK | cached, SEARCH],
        "metadata": {"user_id": "someone"},
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    messages, options = prompt(**request)
    function = {"name": "clock", "arguments": {"zone": None}}
    assert messages == [
        {"role": "system", "content": "You code.\n\nBe brief."},
        *HELLO,
        {
            "role": "assistant",
            "content": "Looking.",
            "reasoning_content": "Hm.",
            "tool_calls": [{"id": name, "type": "function", "function": function} for name in "ab"],
        },
        {"role": "tool", "tool_call_id": "a", "content": "noon\n\nclock"},
        {"role": "tool", "tool_call_id": "b", "content": "Error: broken"},
        {"role": "user", "content": "Go on.\n\nHurry."},
    ]
    assert (len(options["tools"]), options["reasoning"], options["reasoning_effort"]) == (1, "on", "high")
    reply = claude.beta.messages.create(model="chat", max_tokens=2, betas=["claude-code-20250219"], **request)
    assert reply.usage.output_tokens > 0


def test_the_schemas_that_agents_generate(claude):
    properties = {
        "url": {"type": "string", "format": "uri"},
        "limit": {"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740991},
        "answers": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {}},
    }
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": properties,
    }
    assert ask(claude, tools=[{"name": "ask", "input_schema": schema}], max_tokens=2).usage.output_tokens


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (
            {"messages": [{"role": "user", "content": [IMAGE]}]},
            "messages[0].content[0]: the type 'image' is not",
        ),
        (
            {
                "messages": [
                    {
                        "role": "user",
                        "content": [{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}],
                    }
                ]
            },
            "'image' is not",
        ),
        ({"messages": [{"role": "user", "content": [{"type": ["text"]}]}]}, "is not supported"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "text: Field required"),
        ({"messages": [{"role": "system", "content": ""}]}, "something to answer"),
        ({"messages": []}, "messages"),
        ({"system": [IMAGE]}, "system[0]"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"temperature": "hot"}, "temperature"),
        ({"tools": [SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}}, "no built-in tools"),
        ({"tools": [SEARCH], "tool_choice": {"type": "any"}}, "no tools"),
        ({"tools": [CLOCK], "tool_choice": {"type": "tool", "name": "other"}}, "unknown tool 'other'"),
        ({"output_config": {"format": {"type": "json_schema", "schema": {"type": "colour"}}}}, "colour"),
        ({"mcp_servers": [{"name": "files"}]}, "mcp_servers is not supported"),
    ],
)
def test_refusals_come_before_the_stream(server, given, words):
    response = server.post("/v1/messages", **{"model": "chat", "messages": HELLO, "stream": True, **given})
    error = ErrorResponse.model_validate(response.json(), strict=True).error
    assert (response.status_code, error.type) == (400, "invalid_request_error")
    assert words in error.message


def test_an_unknown_model(claude):
    with pytest.raises(anthropic.NotFoundError) as caught:
        claude.messages.count_tokens(model="other", messages=HELLO)
    assert caught.value.body["error"]["type"] == "not_found_error"


def test_a_failure_in_the_stream(claude):
    dead_end = {"grammar": 'root ::= "1" endless\nendless ::= endless'}
    stream = claude.messages.create(
        model="chat", messages=HELLO, max_tokens=9, stream=True, extra_body=dead_end
    )
    with pytest.raises(anthropic.APIStatusError) as caught:
        list(stream)
    assert "dead end" in ErrorResponse.model_validate(caught.value.body, strict=True).error.message
