"""Token rules, end tokens, control tokens and SentencePiece's first space."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from puna.errors import InputError, PunaError
from puna.grammar import Grammar, Masks, embedded, grammar_of, json_rule, literal, token_rule
from puna.options.constraints import ConstraintOptions
from puna.tokenizers import TextStream
from tests.grammar.walking import accepts, allowed, random_reply, start, vocabulary, walks
from tests.tokenizers.samples import byte_level_keys, load

TOKENIZER, MASKS = vocabulary()
START, THINK, RED, A = map(TOKENIZER.token_id, ["<|im_start|>", "<think>", "red", "a"])
ENDS = sorted(TOKENIZER.end_tokens)


def test_every_end_token_is_allowed_exactly_where_the_grammar_may_end():
    constraint = start(regex="a{1,2}b?")
    seen = []
    for token in TOKENIZER.encode("a") * 2 + TOKENIZER.encode("b"):
        seen.append((set(ENDS) & set(allowed(constraint)), constraint.finished))
        constraint.accept(token)
    assert len(ENDS) == 2
    assert seen == [(set(), False), (set(ENDS), False), (set(ENDS), False)]
    assert (allowed(constraint), constraint.finished) == (ENDS, True)


def test_any_tokenization_is_allowed_and_a_mask_has_no_effect():
    constraint = start(choices=["red"])
    for _ in range(2):
        assert [TOKENIZER.piece(token) for token in allowed(constraint)] == [b"r", b"re", b"red"]
    assert not constraint.mask().flags.writeable


def test_control_tokens_never_match_as_text():
    assert not {0, 1, START} & set(allowed(start(regex="(?s).*")))
    assert THINK in allowed(start(regex="(?s).*"))
    assert walks(start(choices=["<|im_start|>"]), TOKENIZER.encode("<|im_start|>"))


@pytest.mark.parametrize(("token", "message"), [(RED, "does not allow 'red'"), (ENDS[0], "ended before")])
def test_a_token_outside_the_mask_is_an_error(token, message):
    with pytest.raises(PunaError, match=message):
        start(regex="a").accept(token)


def test_a_giant_token_is_left_out():
    keys = byte_level_keys()
    keys["tokenizer.ggml.tokens"].append("a" * 5000)
    keys["tokenizer.ggml.token_type"].append(1)
    assert allowed(Masks(load(keys)).start(Grammar("start: /a*/"))) == allowed(start(regex="a*"))


def test_a_dead_end_is_an_error():
    constraint = start(grammar='root ::= "a" x\nx ::= x')
    with pytest.raises(PunaError, match="dead end"):
        constraint.accept(A)
        constraint.mask()


def test_a_named_token_matches_only_token_rules():
    gbnf = "root ::= <|im_start|> !<think>* <think> .*"
    assert walks(start(grammar=gbnf), [START, RED, 1, THINK, RED, ENDS[0]])
    assert not walks(start(grammar=gbnf), [START, ENDS[0]])
    assert not walks(start(grammar=gbnf), [START, THINK, THINK])
    assert walks(start(grammar=gbnf), [START, THINK, *map(TOKENIZER.token_id, "<think>")])


def test_overlapping_token_rules_are_all_followed():
    constraint = start(grammar='root ::= <[10-12,20]> "x" | <[12-14]> "y" | !<[10]> "z"')
    constraint.accept(12)
    assert sorted(map(TOKENIZER.piece, allowed(constraint))) == [b"x", b"y", b"z"]


def test_a_token_is_read_both_as_text_and_under_a_negated_rule():
    gbnf = 'root ::= !<think>* "red!"'
    assert accepts("red red!red!", grammar=gbnf)
    assert not accepts("red!red", grammar=gbnf)
    assert accepts("a" * 99 + "!", grammar='root ::= (!<think> | "a")* "!"')


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("<nothing>", "not a token"),
        ("<[9999]>", "token ids"),
        ("<[9-7]>", "token ids"),
        ("</s>", "ends a reply"),
    ],
)
def test_a_bad_token_rule(rule, message):
    with pytest.raises(InputError, match=message):
        start(grammar=f'root ::= "a" {rule}')


def test_too_many_token_rules():
    with pytest.raises(InputError, match="too many token ids"):
        start(grammar="root ::= " + " ".join(f"!<[{10 + n % 200}]>" for n in range(6000)))


def test_grammars_compose():
    inner = grammar_of(ConstraintOptions(grammar='root ::= [a-z]+ "ing" <|im_start|>'))
    schema = json_rule({"const": "<a> # /"})
    lark = f"start: /[^!]*/ {token_rule(THINK)} {literal('<é>')} {schema} {embedded(inner)}"
    tokens = TOKENIZER.encode('so<think><é>"<a> # /"sining<|im_start|></s>', special=True)
    assert walks(MASKS.start(Grammar(lark)), tokens)
    assert not walks(MASKS.start(Grammar(lark)), tokens[:-3] + tokens[-2:])


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("choices", [["red sky"], [" red"], ["  red", "red", " "]])
def test_the_text_that_is_shown_obeys_the_constraint(choices, strip):
    tokenizer, _ = vocabulary("pieces")
    rng, texts = random.Random(0), set()
    for _ in range(60):
        stream = TextStream(tokenizer, strip_leading_space=strip)
        tokens = random_reply(start("pieces", strip=strip, choices=choices), tokenizer, rng)
        texts.add("".join(map(stream.push, tokens)))
    assert texts == set(choices)


def test_json_follows_a_stripped_space():
    tokenizer, _ = vocabulary("pieces")
    assert walks(start("pieces", strip=True, json_mode=True), [*tokenizer.encode('{ "red": [1,\n 2]}'), 2])


def test_a_first_word_may_have_the_space_that_is_stripped():
    (red,) = vocabulary("pieces")[0].encode("red")
    assert walks(start("pieces", strip=True, choices=["red red"]), [red, red, 2])
    assert not walks(start("pieces", strip=False, choices=["red"]), [red])
    assert walks(start("pieces", strip=True, grammar="root ::= !<think>"), [red, 2])


def test_replies_on_many_threads_share_nothing():
    masks = Masks(TOKENIZER)

    def reply(number):
        grammar = grammar_of(ConstraintOptions(choices=[f"red {number % 20}"]))
        return TOKENIZER.decode(random_reply(masks.start(grammar), TOKENIZER, random.Random(number)))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(reply, range(80))) == [f"red {number % 20}" for number in range(80)]


def test_masks_are_freed_without_the_collector():
    masks = Masks(load(byte_level_keys()))
    masks.start(Grammar('start: "a"'))
    watched = weakref.ref(masks)
    gc.disable()
    try:
        del masks
        assert watched() is None
    finally:
        gc.enable()
