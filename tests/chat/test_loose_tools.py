"""A tool that is not strict is held to as much of its schema as can be enforced."""

import json
import random

import jsonschema
import pytest

from puna.errors import InputError
from tests.chat.turns import name_of, speaker, tool

DIGIT = {"type": "integer", "minimum": 3, "maximum": 5}
PAIR = {"type": "array", "items": DIGIT, "maxItems": 2}
WORD = {"type": "string", "maxLength": 2}


def loose(strict):
    return strict | {"function": strict["function"] | {"strict": False}}


@pytest.mark.parametrize("word", ["Qwen2.5", "Coder", "gemma-4"])
@pytest.mark.parametrize(
    ("given", "enforced"),
    [
        (PAIR | {"uniqueItems": True}, PAIR),
        (DIGIT | {"not": {"const": 4}}, DIGIT),
        (WORD | {"format": "uri-reference", "pattern": "^(?!a)"}, WORD),
        ({"oneOf": [DIGIT, DIGIT | {"maximum": 4}]}, DIGIT),
        ({"type": "boolean", "$ref": "#/$defs/absent"}, {"type": "boolean"}),
    ],
)
def test_the_rest_of_the_schema_still_holds(word, given, enforced):
    model, strict = speaker(name_of(word)), tool("f", {"not": given}, ["not"])
    options = {"tool_choice": "required", "parallel_tool_calls": False}
    with pytest.raises(InputError, match="the schema of the tool 'f'"):
        model.turn(tools=[strict], **options)
    for seed in range(3):
        [call] = model.babble(model.turn(tools=[loose(strict)], **options), random.Random(seed)).tool_calls
        jsonschema.validate(json.loads(call.arguments)["not"], enforced)


def test_the_model_sees_the_whole_schema_and_no_mark():
    model, strict = speaker(name_of("Qwen2.5")), tool("f", {"a": PAIR | {"uniqueItems": True}})
    assert json.dumps(strict) in model.prompt(tools=[loose(strict)])


def test_a_schema_that_makes_no_sense_allows_any_object():
    model, odd = speaker(name_of("Qwen2.5")), loose(tool("f", {"a": {"type": "array", "items": 5}}))
    odd["function"]["parameters"]["properties"] = ["a"]
    turn = model.turn(tools=[odd])
    assert model.allows(turn, '<tool_call>\n{"name": "f", "arguments": {"b": 1}}\n</tool_call>')
