import enum
import json
import random
import re
from datetime import date
from functools import reduce
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from puna.errors import InputError, PunaError
from puna.grammar import parsed
from puna.options.constraints import ConstraintOptions
from tests.grammar.walking import accepts, random_reply, start, vocabulary


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


class Mood(enum.Enum):
    CALM, WILD = "calm", "wild"


class Cat(BaseModel):
    kind: Literal["cat"]
    mood: Mood | None = None


class Dog(BaseModel):
    kind: Literal["dog"]
    good_years: int = Field(ge=0, le=20, alias="goodYears")


class Owner(BaseModel):
    name: str = Field(max_length=8)
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=2)
    friend: "Owner | None" = None


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
SCHEMAS = [
    {},
    record(
        zebra=TEXT, apple={"type": "number", "minimum": -1.5, "exclusiveMaximum": 7}, mango={"type": "null"}
    ),
    {
        "type": "array",
        "prefixItems": [TEXT],
        "items": WHOLE | {"multipleOf": 3},
        "minItems": 2,
        "maxItems": 4,
    },
    {"enum": ['a"\n', "é🦙", 1, None, {"a": [1]}]},
    TEXT | {"pattern": r"^\d{2}[^a]$"},
    TEXT | {"minLength": 2, "maxLength": 3},
    {"allOf": [record(a=WHOLE), record(b=TEXT)]},
    record(a=WHOLE) | {"anyOf": [record(b=WHOLE), record(c=WHOLE)]},
    record(a=WHOLE) | {"required": ["a", "b"]},
    {"type": "object", "additionalProperties": {"type": "boolean"}},
    Owner.model_json_schema(),
]


def replies(count=12, **options):
    tokenizer, rng = vocabulary()[0], random.Random(0)
    drawn = [random_reply(start(**options), tokenizer, rng) for _ in range(count)]
    texts = [b"".join(map(tokenizer.piece, tokens)).decode() for tokens in drawn if tokens is not None]
    assert len(texts) >= count // 2
    return texts


@pytest.mark.parametrize("schema", SCHEMAS)
def test_every_reply_is_valid(schema):
    for text in replies(json_schema=schema):
        jsonschema.validate(json.loads(text), schema)


def test_json_mode_gives_objects():
    options = ConstraintOptions(json_mode=True)
    assert {type(parsed(options, text)) for text in replies(json_mode=True)} == {dict}


def test_keys_keep_the_order_of_the_schema_and_gain_no_others():
    assert {tuple(json.loads(text)) for text in replies(json_schema=SCHEMAS[1])} == {
        ("zebra", "apple", "mango")
    }
    assert accepts('{"a":1,"b":2}', json_schema=record(a=WHOLE) | {"additionalProperties": True})


@pytest.mark.parametrize("indent", [None, 2, 4, "\t"])
def test_usual_layouts_are_allowed(indent):
    assert accepts(
        json.dumps({"a": [1, {"b": "é\n\x01"}]}, indent=indent, ensure_ascii=False), json_mode=True
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"a":"\n"}',
        '{"a":"\t"}',
        '{"a":"\x1b"}',
        '{"a":  1}',
        "{\n\n}",
        "{\n \n}",
        "{\n" + " " * 41 + "}",
        "{} ",
    ],
)
def test_control_characters_and_endless_whitespace_are_not(text):
    assert not accepts(text, json_mode=True)


@pytest.mark.parametrize(
    ("bounds", "good", "bad"),
    [
        ({}, [0, 7, 10**15, 2**53 - 1, 1 - 2**53], [2**53, -(2**53), 10**30]),
        ({"exclusiveMinimum": 5}, [6, 10**15], [5, 10**17]),
        ({"exclusiveMaximum": 5}, [4, -(10**15)], [5, -(10**17)]),
        ({"maximum": 10**18}, [10**17], [10**19]),
        ({"minimum": 10**17}, [10**18], [1]),
        ({"enum": [10**17]}, [10**17], [1]),
    ],
)
def test_an_integer_has_an_end_unless_the_schema_asks_for_more(bounds, good, bad):
    schema = {"type": "integer", **bounds}
    assert [each for each in good + bad if accepts(str(each), json_schema=schema)] == good


def test_keys_may_be_said_to_be_strings():
    schema = {"type": "object", "propertyNames": TEXT, "additionalProperties": WHOLE}
    assert accepts('{"a": 1}', json_schema=schema)
    assert not accepts('{"a": "b"}', json_schema=schema)
    with pytest.raises(InputError, match="propertyNames"):
        start(json_schema=schema | {"propertyNames": TEXT | {"maxLength": 3}})


def test_a_schema_cannot_relax_the_compiler():
    with pytest.raises(InputError, match="uniqueItems"):
        start(json_schema={"uniqueItems": True, "x-guidance": {"lenient": True}})


def test_a_schema_may_be_text_or_any_mapping_and_is_not_changed():
    schema = record(a=WHOLE)
    assert accepts('{"a":1}', json_schema="\ufeff" + json.dumps(schema, indent=1).replace("\n", "\r\n"))
    assert accepts('{"a":1}', json_schema=MappingProxyType(schema))
    assert schema == record(a=WHOLE)


def test_a_pydantic_class_gives_an_instance():
    owners = [parsed(ConstraintOptions(json_schema=Owner), text) for text in replies(30, json_schema=Owner)]
    assert {type(owner) for owner in owners} == {Owner}
    assert {type(pet) for owner in owners for pet in owner.pets} == {Cat, Dog}


def test_a_pydantic_class_may_hold_paths_bytes_and_secrets():
    class Upload(BaseModel):
        to: Path
        data: bytes
        key: SecretStr

    assert accepts('{"to": "a/b", "data": "c", "key": "d"}', json_schema=Upload)
    assert not accepts('{"to": 1, "data": "c", "key": "d"}', json_schema=Upload)


def test_a_schema_with_no_value_is_refused_where_a_space_may_come_first():
    with pytest.raises(InputError, match="allows no reply"):
        start("pieces", strip=True, json_schema={"$ref": "#"})


def test_what_a_validator_refuses_is_an_error():
    class Visit(BaseModel):
        day: date

        @field_validator("day")
        @classmethod
        def on_a_weekday(cls, day):
            assert day.weekday() < 5, "closed"
            return day

    options = ConstraintOptions(json_schema=Visit)
    assert parsed(options, '{"day":"2024-01-05"}').day == date(2024, 1, 5)
    with pytest.raises(PunaError, match="closed"):
        parsed(options, '{"day":"2024-01-06"}')


def test_nothing_is_parsed_unless_the_whole_reply_is_json():
    assert parsed(ConstraintOptions(regex="1"), "1") is None
    assert parsed(ConstraintOptions(json_mode=True, grammar_triggers="{"), "so {}") is None


def chain(length):
    links = {str(n): record(a={"$ref": f"#/$defs/{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): WHOLE}}


def test_a_long_chain_of_references_overflows_no_stack():
    assert not accepts('{"a":{"a":1}}', json_schema=chain(1500))


FAULTS = [
    (record(a=TEXT, b={"items": {"uniqueItems": True}}), "at #/properties/b/items: Unimplemented keys"),
    (record(a={"type": "text"}), "at #/properties/a: Invalid type"),
    (record(a=TEXT | {"format": "colour"}), "at #/properties/a: Unknown format"),
    (record(a=TEXT | {"pattern": "(a"}), "at #/properties/a: unclosed group"),
    (record(a={"$ref": "#/$defs/b"}), "at #/properties/a: Pointer"),
    (chain(2) | {"$defs": chain(2)["$defs"] | {"2": {"not": {}}}}, "at #/$defs/2: Unimplemented"),
    (record(a=WHOLE | {"minimum": 3, "maximum": 2}), "Unsatisfiable"),
    ({"oneOf": [record(a=WHOLE), record(b=WHOLE)]}, "oneOf may overlap; use anyOf"),
    ({"$ref": "other.json"}, "does not fetch"),
    ({"$ref": "#"}, "allows no reply"),
    ({"enum": {1}}, "it holds a set"),
    ({"maximum": float("inf")}, "cannot be written as JSON"),
    ({"const": "\ud800"}, "json_schema"),
    (BaseModel, "cannot be written as JSON"),
    ('{\n "a": }', "line 2, column 7"),
    ("[1]", "must be a JSON object"),
    ('{"items":' * 50_000, "json_schema cannot be read"),
    (reduce(lambda inner, _: {"items": inner}, range(100), {}), "more than 100 levels"),
    (chain(5000), "too many $refs"),
    (TEXT | {"pattern": "a?" * 20_000}, "a pattern or key of over"),
    ({"description": "a" * 1_000_000}, "the limit is 1,000,000"),
]


@pytest.mark.parametrize(("schema", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_named_in_one_line(schema, message):
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        start(json_schema=schema)
    assert "\n" not in str(raised.value)
