"""What the requests of every API have in common."""

import json

import pytest
from pydantic import ValidationError

from puna.protocol import ENDPOINTS

HELLO = [{"role": "user", "content": "hello"}]
IDS = {"type": "array", "items": {"const": 7}, "minItems": 1, "maxItems": 1, "uniqueItems": True}
SCHEMA = {"type": "object", "properties": {"ids": IDS}, "required": ["ids"]}


def offering(**strict):
    function = {"name": "f", "parameters": SCHEMA, **strict}
    return {
        "/v1/chat/completions": {
            "messages": HELLO,
            "tools": [{"type": "function", "function": function}],
            "tool_choice": {"type": "function", "function": {"name": "f"}},
        },
        "/v1/responses": {
            "input": HELLO,
            "tools": [{"type": "function", **function}],
            "tool_choice": {"type": "function", "name": "f"},
        },
        "/v1/messages": {
            "messages": HELLO,
            "tools": [{"name": "f", "input_schema": SCHEMA, **strict}],
            "tool_choice": {"type": "tool", "name": "f"},
        },
    }


@pytest.mark.parametrize(
    ("path", "arguments_of"),
    [
        (
            "/v1/chat/completions",
            lambda reply: json.loads(
                reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]
            ),
        ),
        ("/v1/responses", lambda reply: json.loads(reply["output"][0]["arguments"])),
        ("/v1/messages", lambda reply: reply["content"][0]["input"]),
    ],
)
def test_only_a_strict_tool_is_refused_for_its_schema(server, path, arguments_of):
    assert arguments_of(server.post(path, seed=1, **offering()[path]).json()) == {"ids": [7]}
    refusal = server.post(path, **offering(strict=True)[path])
    assert refusal.status_code == 400
    assert "uniqueItems" in refusal.text


def test_a_response_format_is_always_strict(server):
    wanted = {"type": "json_schema", "json_schema": {"schema": SCHEMA, "strict": False}}
    assert "uniqueItems" in server.post("/v1/chat/completions", messages=HELLO, response_format=wanted).text


def test_a_whole_number_may_have_a_point(server):
    reply = server.post("/completion", prompt="a", n_predict=1, top_k=7.0).json()
    assert reply["generation_settings"]["top_k"] == 7


def lists_in(schema):
    if isinstance(schema, dict) and schema.get("type") == "list":
        yield schema
    if isinstance(schema, dict | list | tuple):
        for each in schema.values() if isinstance(schema, dict) else schema:
            yield from lists_in(each)


@pytest.mark.parametrize("path", ENDPOINTS)
def test_no_list_can_have_faults_without_bound(path):
    for each in lists_in(ENDPOINTS[path].request.__pydantic_core_schema__):
        assert each.get("fail_fast") or "max_length" in each


@pytest.mark.parametrize("field", ["prompt", "stop"])
def test_a_long_list_of_faults_is_not_described(field):
    with pytest.raises(ValidationError) as caught:
        ENDPOINTS["/v1/completions"].request.model_validate_json(json.dumps({field: [1.5] * 10_000}))
    assert caught.value.error_count() < 10
