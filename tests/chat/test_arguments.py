"""Arguments obey their schema in every syntax, by the judgement of jsonschema."""

import json
import random
from typing import Literal

import jsonschema
import pydantic
import pytest

from puna.errors import InputError
from tests.chat.samples import user
from tests.chat.turns import name_of, read, speaker

SYNTAXES = ["Qwen2.5", "Coder", "gemma-4"]
every_syntax = pytest.mark.parametrize("word", SYNTAXES)
raw_syntaxes = pytest.mark.parametrize("word", SYNTAXES[1:])
SMALL = {"type": "integer", "minimum": 20, "maximum": 31}

# A schema, values that obey it, and values that do not.
CASES = [
    ({"type": "string"}, ["", "7", "true", '"q"', " a\n\nb\n", "[1]", "</param"], []),
    ({"type": "string", "minLength": 2, "maxLength": 3}, ["ab", "😀😀😀"], ["a", "abcd"]),
    ({"type": "string", "pattern": r"^[a-c]\d/?$"}, ["a1", "c0/"], ["a", "xa1", "a1x", "a٣"]),
    ({"type": "string", "pattern": "[^a-z]1|^z"}, ["z", "A1", "z11"], ["a1"]),
    ({"type": "string", "pattern": "0"}, ["0", "a0b"], ["a"]),
    ({"type": "string", "format": "date"}, ["2024-02-29", "1999-12-31"], ["2023-04-31", "today"]),
    ({"type": "string", "format": "ipv4"}, ["10.0.255.1"], ["10.0.256.1"]),
    ({"enum": ["1", "a b", 2, None, True]}, ["1", "a b", 2, None, True], ["2a", 3, False]),
    ({"const": {"a": [1, "x"], "b": {}}}, [{"a": [1, "x"], "b": {}}], [{"a": [1], "b": {}}]),
    (SMALL, [20, 31], [19, 32, "x"]),
    ({"type": "number", "exclusiveMaximum": 0}, [-1, -0.5], [1]),
    ({"type": "boolean"}, [True, False], [1]),
    ({"type": ["string", "null"]}, [None, "nil", "7"], []),
    ({"anyOf": [{"type": "string", "maxLength": 2}, SMALL]}, ["ab", 25], ["abc", 7]),
    ({"oneOf": [{"type": "string"}, {"type": "array", "items": SMALL}]}, ["a", [20]], [[1]]),
    ({"allOf": [{"type": "number", "minimum": 1}, {"type": "integer", "minimum": 2}]}, [2], [1, 2.5]),
    ({"type": "array", "items": SMALL, "minItems": 2, "maxItems": 3}, [[20, 21], [20] * 3], [[20], [20] * 4]),
    ({"type": "array", "maxItems": 0}, [[]], [[1]]),
    (
        {"type": "array", "prefixItems": [SMALL, {"enum": ["a"]}], "items": False},
        [[], [20, "a"]],
        [[20, "a", 1]],
    ),
    ({"type": "object", "additionalProperties": SMALL}, [{}, {"a b": 20, "c": 21}], [{"a": 1}]),
    (
        {"properties": dict.fromkeys("abc", SMALL), "required": ["b"], "type": "object"},
        [{"b": 20, "c": 20}],
        [{"a": 20}],
    ),
    ({}, [1, "a", None, [1, {"k": [False]}]], []),
]
every_case = pytest.mark.parametrize(("schema", "good", "bad"), CASES, ids=range(len(CASES)))


class Node(pydantic.BaseModel):
    kind: Literal["leaf", "fork"]
    next: "Node | None" = None


class Tree(pydantic.BaseModel):
    root: Node
    size: int = pydantic.Field(1, ge=1, le=3)


def forced(word, parameters, spelled=False):
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    return speaker(name_of(word), spelled).turn(
        tools=tools, tool_choice="required", parallel_tool_calls=False
    )


def around(schema):
    return {"type": "object", "properties": {"x": schema}, "required": ["x"]}


def written(word, arguments):
    message = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}
    text = speaker(name_of(word)).prompt([*user(), message])
    opening, closing = (
        ("<|tool_call>", "<tool_call|>") if "gemma" in word else ("<tool_call>", "</tool_call>")
    )
    return text[text.index(opening) : text.rindex(closing)] + closing


@every_syntax
@every_case
def test_good_values_come_back_and_bad_ones_are_refused(word, schema, good, bad):
    model = speaker(name_of(word))
    for value in good:
        turn, text = forced(word, around(schema)), written(word, {"x": value})
        assert model.allows(turn, text), value
        assert model.say(turn, text).tool_calls[0].arguments == json.dumps({"x": value}, ensure_ascii=False)
    for value in bad:
        assert not model.allows(forced(word, around(schema)), written(word, {"x": value})), value


@raw_syntaxes
@pytest.mark.parametrize(
    "parameters",
    [
        *(around(schema) for schema, _, _ in CASES),
        Tree.model_json_schema(),
        Node.model_json_schema(),
        {"type": "object"},
    ],
    ids=range(len(CASES) + 3),
)
def test_whatever_the_grammar_allows_obeys_the_schema(word, parameters):
    rng, finished = random.Random(3), 0
    for spelled in [False, True] * 4:
        if reply := speaker(name_of(word), spelled).babble(forced(word, parameters, spelled), rng):
            (call,) = reply.tool_calls
            assert reply.content == ""
            jsonschema.validate(
                json.loads(call.arguments), parameters, format_checker=jsonschema.FormatChecker()
            )
            finished += 1
    assert finished


@every_syntax
def test_references_recur(word):
    arguments = {"root": {"kind": "fork", "next": {"kind": "leaf", "next": None}}, "size": 2}
    model, turn, text = (
        speaker(name_of(word)),
        forced(word, Tree.model_json_schema()),
        written(word, arguments),
    )
    assert model.allows(turn, text)
    assert json.loads(model.say(turn, text).tool_calls[0].arguments) == arguments


def test_a_value_of_the_wrong_type_is_kept_as_text():
    reply = read(forced("Coder", around(SMALL)), written("Coder", {"x": "NaN", "y": "many"}))
    assert json.loads(reply.tool_calls[0].arguments) == {"x": "NaN", "y": "many"}


@every_syntax
@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "#/properties/x"),
        ({"not": {"type": "null"}}, "not"),
        ({"$ref": "#/$defs/absent"}, "absent"),
        ({"type": "string", "pattern": "("}, "#/properties/x"),
    ],
)
def test_a_bad_schema_is_named(word, schema, cause):
    with pytest.raises(InputError, match=f"the schema of the tool 'f'.*{cause}"):
        forced(word, around(schema))


@raw_syntaxes
def test_what_a_syntax_cannot_enforce_is_refused(word):
    with pytest.raises(InputError, match=r"the schema of the tool 'f': minProperties is not supported"):
        forced(word, {"type": "object", "minProperties": 1})


@raw_syntaxes
def test_references_that_never_end_or_multiply_are_refused(word):
    def to(number):
        return {"$ref": f"#/$defs/d{number}"}

    doubling = {f"d{number}": {"anyOf": [to(number + 1)] * 2} for number in range(40)} | {"d40": SMALL}
    for definitions in (doubling, {"d0": {"anyOf": [SMALL, to(0)]}}):
        with pytest.raises(InputError, match="the schema of the tool 'f'"):
            forced(word, around(to(0)) | {"$defs": definitions})
