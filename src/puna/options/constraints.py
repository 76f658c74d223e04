"""Options that hold a reply to a grammar, a schema, a pattern or a list."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from puna.errors import InputError
from puna.options.base import Options, option
from puna.options.json_text import parse_json

# A word, a pattern or a token id.
Trigger = str | re.Pattern[str] | int

LONGEST_CONSTRAINT = 1_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def _typed_triggers(typed: Sequence[str]) -> list[Trigger]:
    triggers: list[Trigger] = []
    for text in typed:
        kind, colon, value = text.partition(":")
        try:
            read = {"word:": str, "pattern:": re.compile, "token:": int}.get(kind + colon)
            triggers.append(read(value) if read else text)  # type: ignore[operator]
        except (ValueError, OverflowError, RecursionError, re.error) as error:
            raise InputError(f"grammar_triggers has {text!r}, which is no {kind}: {error}") from None
    return triggers


@dataclass(frozen=True, kw_only=True)
class ConstraintOptions(Options):
    """What a reply must look like. At most one constraint may be given."""

    grammar: str | None = option(
        None, str, "A GBNF grammar that the reply obeys.", "--grammar", file_flag="--grammar-file"
    )
    # A mapping, JSON text or a Pydantic class.
    json_schema: Any = option(  # noqa: RUF009
        None,
        str,
        "A JSON Schema that the reply obeys.",
        "--json-schema",
        "-j",
        file_flag="--json-schema-file -jf",
    )
    json_mode: bool = option(False, bool, "Reply with a JSON object.", "--json")
    regex: str | None = option(None, str, "A regular expression that the whole reply matches.", "--regex")
    choices: Sequence[str] | None = option(None, list, "One of the allowed replies. Repeat it.", "--choice")
    grammar_triggers: Sequence[Trigger] = option(
        (),
        list,
        "Constrain the reply only from this WORD, pattern:REGEX or token:ID on. May be repeated.",
        "--grammar-trigger",
        parse=_typed_triggers,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [name for name in _CHECKS if getattr(self, name) is not None]
        for name in given:
            object.__setattr__(self, name, _CHECKS[name](name, getattr(self, name)))
        object.__setattr__(self, "grammar_triggers", _triggers(self.grammar_triggers))
        if len(given := given + ["json_mode"] * self.json_mode) > 1:
            raise InputError(f"a reply can have only one constraint, but got {' and '.join(given)}")


def _text(name: str, text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"{name} must be a string, not {type(text).__name__}")
    if len(text) > LONGEST_CONSTRAINT:
        raise InputError(f"{name} has {len(text):,} characters, and the limit is {LONGEST_CONSTRAINT:,}")
    if found := _SURROGATE.search(text):
        raise InputError(f"{name} is not valid Unicode at character {found.start() + 1}")
    return text


def _schema(name: str, schema: Any) -> Any:
    if isinstance(schema, str):
        schema = parse_json(_text(name, schema).removeprefix("\ufeff"), name)
    if not isinstance(schema, Mapping) and not hasattr(schema, "model_json_schema"):
        raise InputError(f"{name} must be a JSON object or a Pydantic class, not {type(schema).__name__}")
    return schema


def _choices(name: str, choices: Any) -> tuple[str, ...]:
    listed = isinstance(choices, Sequence) and not isinstance(choices, str)
    if not (listed and choices and all(isinstance(text, str) and text for text in choices)):
        raise InputError(f"{name} must be a list of one or more strings, none empty")
    _text(name, "".join(choices))
    return tuple(choices)


def _triggers(triggers: Any) -> tuple[Trigger, ...]:
    if isinstance(triggers, str) or not isinstance(triggers, Sequence):
        triggers = [] if triggers is None else [triggers]
    return tuple(map(_trigger, triggers))


def _trigger(trigger: Any) -> Trigger:
    if isinstance(trigger, Integral) and not isinstance(trigger, bool):
        return int(trigger)
    if isinstance(trigger, re.Pattern) and isinstance(trigger.pattern, str):
        return trigger
    if isinstance(trigger, str) and trigger:
        return trigger
    raise InputError(f"grammar_triggers must hold words, compiled patterns and token ids, not {trigger!r}")


_CHECKS = {"grammar": _text, "json_schema": _schema, "regex": _text, "choices": _choices}
