"""From a request's options to its grammar, and from its reply to a value."""

import json
from functools import lru_cache
from typing import Any

from puna.errors import InputError, PunaError
from puna.grammar.lark import Grammar, literal
from puna.grammar.library import LONGEST_REGEX, fault_in
from puna.grammar.schemas import json_rule
from puna.options.constraints import ConstraintOptions


def grammar_of(options: ConstraintOptions) -> Grammar | None:
    if options.grammar is not None:
        from puna.grammar.gbnf import to_lark

        lark = to_lark(options.grammar)
    elif options.json_schema is not None:
        lark = f"start: {json_rule(options.json_schema)}"
    elif options.json_mode:
        lark = f"start: {json_rule({'type': 'object'})}"
    elif options.regex is not None:
        lark = _regex_lark(options.regex)
    elif options.choices is not None:
        lark = f"start: CHOICE\nCHOICE: {' | '.join(map(literal, options.choices))}"
    elif options.grammar_triggers:
        raise InputError("grammar_triggers needs a constraint to start, such as grammar or json_schema")
    else:
        return None
    return Grammar(lark, tuple(options.grammar_triggers))


def parsed(options: ConstraintOptions, text: str) -> Any:
    """The Pydantic instance or JSON value of a finished reply. None unless all of it had to be JSON."""
    if options.grammar_triggers or (options.json_schema is None and not options.json_mode):
        return None
    try:
        return getattr(options.json_schema, "model_validate_json", json.loads)(text)
    except (ValueError, RecursionError) as error:
        raise PunaError(f"the reply cannot be parsed: {' '.join(str(error).split())}") from error


@lru_cache(maxsize=32)
def _regex_lark(regex: str) -> str:
    from llguidance import regex_to_lark

    if len(regex) > LONGEST_REGEX:
        raise InputError(f"regex has {len(regex):,} characters, and the limit is {LONGEST_REGEX:,}")
    if (len(regex) - len(regex.rstrip("\\"))) % 2:
        raise InputError("regex ends in a backslash that escapes nothing")
    # As in a schema's `pattern`, \d and \w are ASCII.
    lark = f"start: /{regex_to_lark(regex, 'dw')}/" if regex else 'start: ""'
    if fault := fault_in(lark):
        raise InputError(f"regex: {fault}")
    return lark
