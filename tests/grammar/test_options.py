"""Regexes, choices, and how constraints are asked for."""

import random
import re
import subprocess
import sys
from dataclasses import fields

import pytest

from puna.errors import InputError
from puna.options.constraints import ConstraintOptions
from tests.grammar.walking import accepts, random_reply, start, vocabulary


@pytest.mark.parametrize(
    "regex", [r"\d{3}-\w{1,3}", r"^(a|b/c)+?$", '"<a> #\n\\\\', r"(?i)é[^\W\d]", "[a-c]+cab", ""]
)
def test_a_reply_matches_the_whole_regex(regex):
    tokenizer, rng = vocabulary()[0], random.Random(0)
    for _ in range(10):
        assert re.fullmatch(regex, tokenizer.decode(random_reply(start(regex=regex), tokenizer, rng)))


def test_choices_are_plain_text():
    choices = ["a", "a.*", '"\\\n\x7f', "<think>", "🦙"]
    assert [text for text in [*choices, "", "a.", "aa"] if accepts(text, choices=choices)] == choices


FAULTS = [
    ({"regex": "ab(c"}, "regex: unclosed group, at (c"),
    ({"regex": "a(?=b)"}, "look-around"),
    ({"regex": "a\\"}, "ends in a backslash"),
    ({"regex": "a" * 20_001}, "the limit is 20,000"),
    ({"regex": "a\ud800"}, "not valid Unicode at character 2"),
    ({"grammar": b"root"}, "grammar must be a string, not bytes"),
    ({"grammar": " " * 1_000_001}, "the limit is 1,000,000"),
    ({"choices": "yes"}, "choices must be a list"),
    ({"choices": []}, "choices must be a list"),
    ({"choices": ["a", ""]}, "none empty"),
    ({"json_schema": int}, "a JSON object or a Pydantic class"),
    ({"regex": "a", "json_mode": True}, "only one constraint, but got regex and json_mode"),
    ({"grammar_triggers": ["a"]}, "needs a constraint"),
    ({"regex": "a", "grammar_triggers": [""]}, "grammar_triggers must hold"),
    ({"regex": "a", "grammar_triggers": [True]}, "grammar_triggers must hold"),
]


@pytest.mark.parametrize(("options", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_bad_option(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        start(**options)


def test_triggers_as_they_are_typed():
    (parse,) = [
        each.metadata["parse"] for each in fields(ConstraintOptions) if each.name == "grammar_triggers"
    ]
    typed = ["Action:", "token", "word:token:1", "token:7", "pattern:a:+"]
    assert parse(typed) == ["Action:", "token", "token:1", 7, re.compile("a:+")]
    for text in ("token:x", "pattern:("):
        with pytest.raises(InputError, match="which is no"):
            parse([text])


def test_a_free_reply_does_not_import_llguidance():
    code = (
        "import sys; from puna.grammar import Masks, grammar_of;"
        "from puna.options.constraints import ConstraintOptions;"
        "Masks(None); print(grammar_of(ConstraintOptions()), 'llguidance' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["None", "False"]
