import re

import pytest

from puna.errors import InputError, PunaError
from tests.grammar.walking import allowed, start, vocabulary, walks

TOKENIZER, _ = vocabulary()
START = TOKENIZER.token_id("<|im_start|>")


def after(text, gbnf, *triggers, name="bytes", strip=False):
    """The pieces that may follow a text, or None while the grammar sleeps."""
    tokenizer, _ = vocabulary(name)
    constraint = start(name, strip=strip, grammar=f"root ::= {gbnf}", grammar_triggers=triggers)
    assert walks(constraint, tokenizer.encode(text, special=True))
    return None if constraint.mask() is None else {tokenizer.piece(each) for each in allowed(constraint)}


@pytest.mark.parametrize(
    ("text", "gbnf", "trigger"),
    [
        ("é and red sky", '"red sky!"', "red sky"),
        ("é green", '"reen!"', "ree"),
        ("so x=12;", '"x=12;!"', re.compile(r"x=\d+;")),
        ("so x=12;", '"12;!"', re.compile(r"(y?)x=(\d+);")),
        ("so\nx=1;", '"x=1;!"', re.compile(r"^[\s\S]*?(x=\d;)$")),
        ("so red", '"!"', re.compile(r"(?<=red)")),
        ("so <|im_start|>", '<|im_start|> "!"', START),
        ("so <|im_start|>", '"<|im_start|>!"', START),
        ("so <|im_start|>go", '<|im_start|> "go!"', "<|im_start|>go"),
        ("so <think>", '<think> "!"', "<think>"),
    ],
)
def test_the_grammar_sees_the_reply_from_its_trigger_on(text, gbnf, trigger):
    assert after("so ", gbnf, trigger) is None
    assert after(text, gbnf, "never", trigger) == {b"!"}


def test_an_anchored_pattern_must_match_the_whole_reply():
    assert after("so x", '"x!"', re.compile("^x$")) is None
    assert after("red", '"red!"', re.compile("^red$"), name="pieces", strip=True) == {b"!"}


def test_a_reply_may_end_without_a_trigger():
    constraint = start(choices=["</s>!"], grammar_triggers="</s>")
    assert walks(constraint, TOKENIZER.encode("red</s>", special=True))
    assert (constraint.mask(), constraint.finished) == (None, False)


def test_a_trigger_that_the_grammar_refuses_is_an_error():
    with pytest.raises(PunaError, match="does not allow 'red'"):
        after("red", '"blue"', "red")


def test_a_lazy_grammar_is_checked_before_it_is_needed():
    with pytest.raises(InputError, match="not a token"):
        start(grammar="root ::= <nothing>", grammar_triggers=["a"])
    with pytest.raises(InputError, match="grammar_triggers has -1"):
        start(regex="a", grammar_triggers=[-1])
