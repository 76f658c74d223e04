"""The meaning of GBNF, on a vocabulary with a token for each byte."""

import random
import re

import pytest

from puna.errors import InputError, PunaError
from puna.grammar.gbnf import terminals, to_lark
from tests.grammar.random_grammars import LETTERS, as_gbnf, language, random_grammar
from tests.grammar.walking import accepts, allowed, start, vocabulary, walks
from tests.tokenizers.samples import data_path

MEANINGS = [
    # A greedy lexer gets these wrong.
    ('root ::= [a-z]+ "ing"', ["sining", "inging"], ["ing", "sin"]),
    ('root ::= num "."\nnum ::= [0-9]+ ("." [0-9]+)?', ["12.", "1.5."], ["1.5", "12.."]),
    ('root ::= "é"+ ("è" root)?', ["ééèé"], ["éè"]),
    ('root ::= ("a" | "abc") ("bd" root)?', ["abda", "abcbda"], ["ab"]),
    ("root ::= .*", ["", "a\nb", "🦙"], ["\0"]),
    (r'root ::= "\u00e9\x41\U0001F999\t\r\n\\\"\[\]\-"', ['éA🦙\t\r\n\\"[]-'], [""]),
    (r"root ::= [-a-c\]^/-]+", ["-b]^/"], ["d", "\\"]),
    (r"root ::= [^\x00-\x60c-\uD7FF]", ["a", "b", "🦙"], ["c", "é"]),
    ('root ::= "a" [] [^] | [z-a] | "b" [z-a]*', ["a", "b"], ["z", "aa"]),
    ('root ::= "ab"{2} "c"{1,} "d"{ 0 , 2 } "e"{0}', ["ababc", "ababccdd"], ["abbc", "ababcddd", "ababce"]),
    ('root ::= "a"{2}{2}?', ["", "aaaa"], ["aa"]),
    ('root ::= "a"{1,2001}', ["a" * 2002], [""]),
    ('root ::= | "a" |', ["", "a"], ["aa"]),
    ('root ::= "a"\nroot ::= "b"', ["b"], ["a"]),
    ('root ::= A a 1-\nA ::= "x"\na ::= "y"\n1- ::= start\nstart ::= "z"', ["xyz"], ["xxz"]),
    (
        '\ufeff# one\r\nroot ::=\r\n "#" ( # two\r\n "<a>"\r\n | "/" ) |\r\n "c" # three',
        ["#<a>", "#/", "c"],
        ["#"],
    ),
    ('root ::= "a\nb"', ["a\nb"], ["ab"]),
    ('root ::= root "+" root | "1"', ["1", "1+1+1"], ["1+", "+1"]),
    ('root ::= x "a" | "b"\nx ::= root?', ["a", "baa"], ["ab"]),
]


@pytest.mark.parametrize(("gbnf", "good", "bad"), MEANINGS)
def test_meaning(gbnf, good, bad):
    assert [text for text in good + bad if accepts(text, grammar=gbnf)] == good


def accepted_texts(gbnf, longest):
    tokenizer, _ = vocabulary()
    found, pending = set(), [""]
    for text in pending:
        try:
            constraint = start(grammar=gbnf)
            if walks(constraint, tokenizer.encode(text)):
                found |= {text} if tokenizer.eos in allowed(constraint) else set()
                pending += [text + letter for letter in LETTERS if len(text) < longest]
        except PunaError as error:
            assert "dead end" in str(error)
    return found


@pytest.mark.parametrize("seed", range(120))
def test_a_random_grammar_has_the_language_that_brute_force_finds(seed):
    grammar = random_grammar(random.Random(seed))
    assert accepted_texts(as_gbnf(grammar), 4) == language(grammar, 4)


def test_a_grammar_too_intricate_to_analyse_keeps_its_meaning(monkeypatch):
    monkeypatch.setattr(terminals, "_STEPS", 5)
    gbnf = 'root ::= "(" root ")" | [a-z]+ "ing" # with no budget'
    assert "T" not in to_lark(gbnf)
    assert accepts("((sining))", grammar=gbnf)
    assert not accepts("((sining)", grammar=gbnf)


EXAMPLES = {
    "arithmetic": ("a +(1 *b2 )= 7 \n\nx=y\n", "a+=1\n"),
    "c": ("int f(char c){return 1+g(2, x);returned = 3;if(a<=b){/* x*y */}else{// no\n}}", "int f(){x}"),
    "japanese": ("こんにちは、世界 カナ", "hello"),
    "json": ('{"a": [1.5e3, "é\\u00e9\\n", null ],\n  "b": {}} ', '{"a": 01}'),
    "json_arr": ('[\n{"a": 1},\n2]', "[1]"),
    "list": ("- one\n- two - 🦙\n", "- a\u2028b\n"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_of_llama_cpp(name):
    gbnf, (good, bad) = data_path(f"grammars/{name}.gbnf").read_text("utf-8"), EXAMPLES[name]
    assert accepts(good, grammar=gbnf)
    assert not accepts(bad, grammar=gbnf)


@pytest.mark.parametrize("name", ["c", "japanese", "json", "json_arr", "list"])
def test_wide_classes_stay_inside_terminals(name):
    """The parser would otherwise run for each byte of each token."""
    lark = to_lark(data_path(f"grammars/{name}.gbnf").read_text("utf-8"))
    assert not re.search(r"^r\d+: .*(10ffff|9fff)", lark, re.M)


@pytest.mark.parametrize("loop", ['([^()] | "(" root ")")*', '([^()]+ | "(" root ")")+'])
def test_text_between_recursions_is_a_terminal(loop):
    assert not re.search(r"^r\d+: .*10ffff", to_lark(f"root ::= {loop}"), re.M)
    assert accepts("ab(c(d)(e)f)g", grammar=f"root ::= {loop}")


@pytest.mark.parametrize(
    "gbnf",
    [
        "root ::= ([a-z] root)?",
        'root ::= "a" x | "a"\nx ::= [a-z] root | [a-z]',
        'root ::= "(" root ")" | w\nw ::= "a" w |',
    ],
)
def test_tail_recursion_becomes_a_terminal(gbnf):
    assert re.search(r"^T\d+: \S+\{0,\}$", to_lark(gbnf), re.M)
    assert accepts("a" * 3000, grammar=gbnf)


FAULTS = [
    ('root ::= "a\n', 'line 1, column 10: this " is never closed'),
    ("root ::= [a-", r"line 1, column 10: this \[ is never closed"),
    ('\r\nroot ::= ("a"\r\n', r"line 2, column 10: this \( is never closed"),
    ('root ::= "a" b', "line 1, column 14: no rule is named 'b'"),
    ('root ::= "a"\nunused ::= b', "line 2, column 12: no rule is named 'b'"),
    ('root ::= "a"\n  | "b"', r"line 2, column 3: expected a rule's name, not '\|'"),
    ('my_rule ::= "a"', "line 1, column 3: expected ::=, not '_'"),
    ('root ::= "a")', "line 1, column 13: expected the end of the rule"),
    ('root ::= * "a"', "line 1, column 10"),
    (r"root ::= [\d]", r"line 1, column 11: the escape \\d does not exist"),
    (r'root ::= "\u12"', r"line 1, column 11: the escape \\u lacks hex digits"),
    ('root ::= "a"{,2}', "line 1, column 14: expected a count"),
    ('root ::= "a"{3,2}', "line 1, column 13: the second count is less"),
    ('root ::= "a"{2001}', "line 1, column 13: at most 2000"),
    ("root ::= <[1,]>", "line 1, column 10: expected a token"),
    ('main ::= "a"', "no rule named 'root'"),
    (" # Nothing yet\n", "grammar is empty"),
    ("root ::= root", "allows no reply"),
    ("root ::= [z-a]", "allows no reply"),
    ("root ::= " + "(" * 50_000, "line 1, column 210: nested more than 200"),
    ('root ::= "a"' + "?" * 50_000, "nested more than 200"),
    ("root ::= 0\n" + "".join(f"{n} ::= {n + 1} {n + 1}\n" for n in range(60)) + '60 ::= "b"', "too long"),
    ("root ::= " + '"a"? ' * 11_000, "rule 'root': too long"),
    ("root ::= 0\n" + "".join(f'{n} ::= "a" {n + 1}\n' for n in range(5100)) + '5100 ::= "b"', "chain of"),
]


# It is valid, and only past Puna's limit.
TOO_LARGE = ("root ::= " + '"a"?' * 240_000, "line 1, column 100010: the grammar has more than 50,000 items")


@pytest.mark.parametrize(("gbnf", "message"), [*FAULTS, TOO_LARGE], ids=lambda text: text[:40])
def test_a_fault_is_named_in_one_line(gbnf, message):
    with pytest.raises(InputError, match=message) as raised:
        start(grammar=gbnf)
    assert "\n" not in str(raised.value)


def test_a_chain_of_rules_is_refused_before_it_is_searched(monkeypatch):
    monkeypatch.setattr(terminals, "Automaton", None)
    with pytest.raises(InputError, match="chain of"):
        to_lark("root ::= 0\n" + "".join(f"{n} ::= {n + 1} root?\n" for n in range(5100)) + '5100 ::= "b"')


def test_the_deepest_grammar_works():
    gbnf = "root ::= " + '("a" ' * 195 + "root?" + ' "b")' * 195
    assert accepts("a" * 195 + "b" * 195, grammar=gbnf)


def test_a_long_chain_of_rules_works():
    gbnf = "root ::= 0\n" + "".join(f'{n} ::= "a"? {n + 1}\n' for n in range(1200)) + '1200 ::= "b"'
    assert accepts("aaab", grammar=gbnf)
    assert not accepts("aaa", grammar=gbnf)
