"""A JSON Schema as a choice among shapes of one type each, for arguments that are not written in JSON."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, TypeAlias
from urllib.parse import unquote

from puna.errors import InputError
from puna.grammar import json_rule

Schema: TypeAlias = dict[str, Any]
MOST_STEPS = 100_000

_KEYWORDS = {
    "null": "",
    "boolean": "",
    "integer": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "string": "minLength maxLength pattern format",
    "array": "items prefixItems additionalItems minItems maxItems",
    "object": "properties required additionalProperties patternProperties minProperties maxProperties",
}
_RESTRICTIONS = {"type", "enum", *" ".join(_KEYWORDS.values()).split()}
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_ROOT = "#/$defs/arguments"


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "object")


def has_type(value: object, name: str) -> bool:
    return type_of(value) == name or (type_of(value), name) == ("integer", "number")


class Shapes:
    """Looks into the parts of one schema, which `json_rule` has found sound."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._steps = 0

    def of(self, schema: Schema | bool) -> list[Schema]:
        """Each has one `type`, and only keywords that restrict it. A `const` has become an `enum`."""
        return [shape for flat in self._flattened(schema) for shape in _by_type(flat)]

    def json_rule(self, shape: Schema) -> str:
        """An expression for this part in JSON. Its references still lead into the whole."""
        moved = _moved(shape)
        return json_rule(shape if moved == shape else moved | {"$defs": {"arguments": _moved(self._root)}})

    def _flattened(self, schema: Schema | bool) -> list[Schema]:
        if isinstance(schema, bool):
            return [{}] if schema else []
        factors = [[{key: value for key, value in schema.items() if key in _RESTRICTIONS}]]
        factors += [self._flattened(part) for part in schema.get("allOf", ())]
        if "const" in schema:
            factors.append([{"enum": [schema["const"]]}])
        if "$ref" in schema:
            factors.append(self._flattened(self._target(schema["$ref"])))
        for union in ("anyOf", "oneOf"):
            if union in schema:
                factors.append([flat for part in schema[union] for flat in self._flattened(part)])
        return reduce(self._product, factors, [{}])

    def _product(self, left: list[Schema], right: list[Schema]) -> list[Schema]:
        self._steps += 1 + len(left) * len(right)
        if self._steps > MOST_STEPS:
            raise InputError(f"it has more than {MOST_STEPS} combinations of parts")
        return [one | other | _overlap(one, other) for one in left for other in right]

    def _target(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            raise InputError(
                f"in this model's dialect, $ref must start with #/, which {reference!r} does not"
            )
        target: Any = self._root
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
        return target


def members(shape: Schema) -> tuple[dict[str, Any], Schema | bool]:
    """An object's named keys with their schemas, and the schema of other keys.

    Others are allowed only where no key is named, so that none can come twice.
    """
    if unsupported := shape.keys() & {"patternProperties", "minProperties", "maxProperties", "enum"}:
        raise InputError(f"{min(unsupported)} is not supported in this model's dialect")
    others = shape.get("additionalProperties", True)
    named = dict(shape.get("properties", {}))
    named |= {key: others for key in shape.get("required", ()) if key not in named}
    is_open = not named and ("properties" not in shape or "additionalProperties" in shape)
    return {key: schema for key, schema in named.items() if schema is not False}, is_open and others


def _types(flat: Schema) -> list[str]:
    types = flat.get("type", [name for name in _KEYWORDS if name != "integer"])
    return [types] if isinstance(types, str) else types


def _by_type(flat: Schema) -> Iterator[Schema]:
    for name in _types(flat):
        shape = {"type": name} | {key: flat[key] for key in _KEYWORDS[name].split() if key in flat}
        if "enum" not in flat:
            yield shape
        elif values := [value for value in flat["enum"] if has_type(value, name)]:
            yield shape | {"enum": values}


def _overlap(one: Schema, other: Schema) -> Schema:
    """For each keyword on which two schemas differ, the value that holds both."""
    both: Schema = {}
    for key in (key for key in one if key in other and one[key] != other[key]):
        first, second = one[key], other[key]
        if key == "type":
            sides = [
                {*types, "integer"} if "number" in types else {*types} for types in map(_types, (one, other))
            ]
            both[key] = sorted(sides[0] & sides[1])
        elif key == "enum":
            both[key] = [value for value in first if value in second]
        elif key == "required":
            both[key] = list(dict.fromkeys(first + second))
        elif key == "properties":
            shared = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
            both[key] = first | second | shared
        elif "min" in key.lower() or "max" in key.lower():
            both[key] = max(first, second) if "min" in key.lower() else min(first, second)
        else:
            raise InputError(f"two values of {key} cannot be combined in this model's dialect")
    return both


def _moved(part: Any) -> Any:
    if isinstance(part, list):
        return [_moved(each) for each in part]
    if not isinstance(part, dict):
        return part
    moved = {key: _moved(value) for key, value in part.items() if key != "$id"}
    return moved | {"$ref": _ROOT + part["$ref"][1:]} if isinstance(part.get("$ref"), str) else moved
