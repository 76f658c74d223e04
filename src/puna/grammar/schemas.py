"""A JSON Schema as a Lark expression. llguidance compiles it, and this checks it and sets the layout."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from puna.errors import InputError
from puna.grammar.library import LONGEST_REGEX, fault_in
from puna.options.constraints import LONGEST_CONSTRAINT

DEEPEST_SCHEMA = 100
# How deep following every `$ref`, one within another, could lead.
DEEPEST_REFERENCES = 20_000
# The largest that every reader of JSON keeps exact.
LARGEST_INTEGER = 2**53 - 1
# Between two JSON tokens: a space, or a new line and its indent. A model cannot get stuck in that.
_LAYOUT = {"x-guidance": {"whitespace_pattern": r"\x20|\n(\x20{0,40}|\t{0,10})"}}

_NAMED = ("$defs", "definitions", "properties", "patternProperties")
_UNNAMED = ("items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf")
NESTING = (*_NAMED, *_UNNAMED)
_SHAPES = {"allOf", "anyOf", "oneOf", "$ref", "const", "enum"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_MOST_PARTS_TRIED = 1000
# Any string is of these formats. Pydantic writes them for paths, bytes and secrets.
_FREE_FORMATS = ("binary", "password", "path", "file-path", "directory-path")

Schema = dict[str, Any]


def json_rule(schema: Any) -> str:
    """An expression for JSON that obeys a schema, which is a mapping or a Pydantic class."""
    try:
        plain = schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema
        text = json.dumps(plain, allow_nan=False, ensure_ascii=False, default=_as_dict)
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"json_schema cannot be written as JSON: {str(error).splitlines()[0]}") from None
    if len(text) > LONGEST_CONSTRAINT:
        raise InputError(f"json_schema has {len(text):,} characters, and the limit is {LONGEST_CONSTRAINT:,}")
    return _checked_rule(text)


@lru_cache(maxsize=64)
def _checked_rule(text: str) -> str:
    schema = json.loads(text)
    if not isinstance(schema, dict):
        raise InputError(f"json_schema must be a JSON object, not {type(schema).__name__}")
    _check_limits(schema)
    for _, part in parts_of(schema):
        if part.get("format") in _FREE_FORMATS:
            del part["format"]
        if part.get("propertyNames") == {"type": "string"}:  # Zod writes this for a record. Any key obeys it.
            del part["propertyNames"]
    # Checked before objects are closed, which could make the branches of a `oneOf` only seem exclusive.
    if fault := _fault(schema):
        raise InputError(f"json_schema, at {_place(schema, fault)}: {fault}")
    _narrow(schema)
    return _rule(schema)


def _as_dict(value: Any) -> Schema:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds a {type(value).__name__}")
    return dict(value)


def _rule(schema: Schema) -> str:
    return f"%json {json.dumps(schema | _LAYOUT)}"


def _fault(schema: Schema) -> str:
    return fault_in(f"start: {_rule(schema)}").removeprefix("failed to compile JSON schema: ")


def _check_limits(schema: Schema) -> None:
    """Goes through all of the JSON, since a `$ref` can make a schema of any part."""
    level: list[Any] = [schema]
    through_references = 0
    for depth in range(1, DEEPEST_SCHEMA + 1):
        for part in (each for each in level if isinstance(each, dict)):
            through_references += depth * ("$ref" in part)
            if any(
                isinstance(text, str) and len(text) > LONGEST_REGEX for text in (part.get("pattern"), *part)
            ):
                raise InputError(f"json_schema has a pattern or key of over {LONGEST_REGEX:,} characters")
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for values in inside for each in values if isinstance(each, dict | list)]
    if level:
        raise InputError(f"json_schema is nested more than {DEEPEST_SCHEMA} levels deep")
    if through_references > DEEPEST_REFERENCES:
        raise InputError(
            f"json_schema has too many $refs: their depths add up to over {DEEPEST_REFERENCES:,}"
        )


def _children(schema: Schema) -> Iterator[tuple[str, Schema]]:
    for keyword in NESTING:
        value = schema.get(keyword)
        if isinstance(value, list):
            found = {f"{keyword}/{index}": each for index, each in enumerate(value)}
        elif isinstance(value, dict) and keyword in _NAMED:
            found = {f"{keyword}/{name}": each for name, each in value.items()}
        else:
            found = {keyword: value}
        yield from ((path, each) for path, each in found.items() if isinstance(each, dict))


def parts_of(schema: Schema, path: str = "#") -> Iterator[tuple[str, Schema]]:
    """Every schema in this one, inner ones first, with its JSON pointer."""
    for step, child in _children(schema):
        yield from parts_of(child, f"{path}/{step}")
    yield path, schema


def _place(schema: Schema, fault: str) -> str:
    """llguidance does not say where a fault is, so look for the first part that has it by itself."""
    for path, part in islice(parts_of(schema), _MOST_PARTS_TRIED):
        if (own := _fault(part)) and own in fault:
            return path
    return "#"


def _narrow(schema: Schema) -> None:
    parts = [part for _, part in parts_of(schema)]
    # Where schemas are intersected, one may list the properties that another leaves out.
    if any(map(_intersects, parts)):
        return
    for part in parts:
        _close_object(part)
        _bound_integer(part)


def _close_object(part: Schema) -> None:
    """As in llama.cpp, an object that lists its properties gets no others unless the schema mentions them."""
    listed, required = part.get("properties"), part.get("required", [])
    mentions_others = part.keys() & {"additionalProperties", "patternProperties", "minProperties"}
    if isinstance(listed, dict) and not mentions_others and all(name in listed for name in required):
        part["additionalProperties"] = False


def _bound_integer(part: Schema) -> None:
    """A model that wants a comma where the object must close would otherwise write digits without end."""
    if part.get("type") not in ("integer", ["integer", "null"]) or part.keys() & {*_SHAPES, "multipleOf"}:
        return
    bounds = [part[key] for key in part.keys() & _BOUNDS]
    if all(isinstance(each, int | float) and abs(each) < LARGEST_INTEGER for each in bounds):
        part.setdefault("minimum", -LARGEST_INTEGER)
        part.setdefault("maximum", LARGEST_INTEGER)


def _intersects(part: Schema) -> bool:
    shapes = part.keys() & _SHAPES
    own_shape = part.keys() & {"properties", "required", "minProperties", "additionalProperties", "items"}
    return len(shapes) + bool(own_shape) > 1 or len(part.get("allOf", ())) > 1
