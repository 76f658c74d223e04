"""What can still be enforced of a schema that cannot be enforced whole."""

import json
from collections.abc import Iterator
from copy import deepcopy
from functools import lru_cache

from puna.errors import InputError
from puna.grammar.schemas import NESTING, Schema, json_rule, parts_of

# Whether these can be enforced depends on their neighbours, and on the model's dialect.
_FRAGILE = {"patternProperties", "minProperties", "maxProperties"}
_KEPT_UNTRIED = {*NESTING, "$ref", "title", "description", "default"} - _FRAGILE
# These may allow keys that `properties` does not list.
_ADDING_KEYS = {"patternProperties", "then", "else", "dependentSchemas", "dependencies"}


def looser_schemas(schema: Schema) -> Iterator[Schema]:
    """For an object, from the one that keeps the most."""
    loose = deepcopy(schema)
    for _, part in list(parts_of(loose)):
        _loosen(part)
    yield loose
    if isinstance(properties := loose.get("properties"), dict):
        kinds = {name: each.get("type") for name, each in properties.items() if isinstance(each, dict)}
        outline = {name: {"type": kind} if kind else {} for name, kind in kinds.items()}
        yield {"type": "object", "properties": outline, "required": loose.get("required", [])}


def _loosen(part: Schema) -> None:
    if part.keys() & _ADDING_KEYS:
        part["additionalProperties"] = True
    if "oneOf" in part:
        part.setdefault("anyOf", part.pop("oneOf"))
    for keyword in part.keys() - _KEPT_UNTRIED:
        if keyword in _FRAGILE or not _compiles(json.dumps({keyword: part[keyword]})):
            del part[keyword]


@lru_cache(maxsize=64)
def _compiles(text: str) -> bool:
    try:
        json_rule(json.loads(text))
    except InputError:
        return False
    return True
