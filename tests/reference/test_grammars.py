"""Masks against llama.cpp's grammar sampler, step by step, on the same vocabularies."""

import ctypes
import random
import re
from contextlib import closing, contextmanager

import llama_cpp
import numpy as np
import pytest

from puna.errors import InputError
from tests.grammar.random_grammars import LETTERS, as_gbnf, random_grammar
from tests.grammar.test_gbnf import EXAMPLES, FAULTS, MEANINGS
from tests.grammar.walking import allowed, start, vocabulary
from tests.tokenizers.samples import data_path

CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


@pytest.fixture(scope="module", params=["gpt-2", "llama-spm"])
def pair(request):
    """A vocabulary's name, llama.cpp's copy of it, and the tokens on which the two must agree.

    llama.cpp lets control tokens match as text, and judges half a character only roughly.
    """
    tokenizer, _ = vocabulary(request.param)
    pieces = map(tokenizer.piece, range(tokenizer.size))
    whole = [token for token, piece in enumerate(pieces) if piece and is_whole(piece)]
    path = data_path(f"vocab/ggml-vocab-{request.param}.gguf")
    with closing(llama_cpp.Llama(str(path), vocab_only=True, verbose=False)) as model:
        yield request.param, llama_cpp.llama_model_get_vocab(model.model), [*whole, *tokenizer.end_tokens]


def is_whole(piece):
    return piece.decode(errors="ignore").encode() == piece and b"\0" not in piece


@contextmanager
def grammar_sampler(vocab, gbnf, patterns=(), tokens=()):
    """None if llama.cpp refuses the grammar."""
    arguments = vocab, gbnf.removeprefix("\ufeff").encode(), b"root"
    if patterns or tokens:
        texts = (ctypes.c_char_p * len(patterns))(*[each.encode() for each in patterns])
        ids = (ctypes.c_int32 * len(tokens))(*tokens)
        sampler = llama_cpp.llama_sampler_init_grammar_lazy_patterns(
            *arguments, texts, len(texts), ids, len(ids)
        )
    else:
        sampler = llama_cpp.llama_sampler_init_grammar(*arguments)
    yield sampler or None
    if sampler:
        llama_cpp.llama_sampler_free(sampler)


def kept(sampler, tokens):
    candidates = np.zeros(len(tokens), CANDIDATE)
    candidates["id"] = tokens
    data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
    llama_cpp.llama_sampler_apply(sampler, llama_cpp.llama_token_data_array(data, len(tokens), -1, False))
    return set(candidates["id"][np.isfinite(candidates["logit"])].tolist())


def walk_together(name, sampler, constraint, compared, path=(), steps=0):
    """Follow `path`, and then some random tokens, short ones more often."""
    tokenizer, rng, path = vocabulary(name)[0], random.Random(0), list(path)
    for _ in range(len(path) + steps):
        theirs = kept(sampler, compared)
        ours = set(compared) if constraint.mask() is None else set(allowed(constraint)).intersection(compared)
        assert [tokenizer.piece(token) for token in ours ^ theirs][:5] == []
        options = sorted(ours - tokenizer.end_tokens)
        if not (path or options):
            return
        token = path.pop(0) if path else min(rng.choices(options, k=3), key=lambda t: len(tokenizer.piece(t)))
        constraint.accept(token)
        llama_cpp.llama_sampler_accept(sampler, token)


def spelled(name, text):
    """Tokens for exactly this text, the longest first."""
    ids = {piece: token for token, piece in enumerate(vocabulary(name)[0].pieces())}
    tokens, rest = [], text.encode()
    while rest:
        end = next(end for end in range(len(rest), 0, -1) if rest[:end] in ids)
        tokens.append(ids[rest[:end]])
        rest = rest[end:]
    return tokens


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example(pair, example):
    name, vocab, compared = pair
    gbnf, text = data_path(f"grammars/{example}.gbnf").read_text("utf-8"), EXAMPLES[example][0]
    for path, steps in [([], 12), (spelled(name, re.match(r"[ -~\n]*", text)[0]), 2)]:
        with grammar_sampler(vocab, gbnf) as sampler:
            walk_together(name, sampler, start(name, grammar=gbnf), compared, path, steps)


TOKEN_RULES = [
    "root ::= <[1000]> !<[1001]>{2} <[1001]> .*",
    'root ::= (<[1000-1010,2000]> "a" | <[1005-1020]> "b")+',
    'root ::= [a-z]+ <[500-600]> | !<[300-20000]> "!"',
]


@pytest.mark.parametrize("gbnf", [gbnf for gbnf, _, _ in MEANINGS[:-2]] + TOKEN_RULES)
def test_syntax(pair, gbnf):
    name, vocab, compared = pair
    with grammar_sampler(vocab, gbnf) as sampler:
        assert sampler
        walk_together(name, sampler, start(name, grammar=gbnf), compared, steps=5)


@pytest.mark.parametrize(
    "gbnf", [gbnf for gbnf, message in FAULTS if message.startswith(("line", "no rule"))], ids=len
)
def test_both_refuse(pair, gbnf):
    with pytest.raises(InputError):
        start(pair[0], grammar=gbnf)
    with grammar_sampler(pair[1], gbnf or " ") as sampler:
        assert sampler is None


def guarded(node):
    """With a letter before each rule and repeated group. llama.cpp may hang on a loop that takes no text."""
    match node:
        case "rule", _:
            return "choice", [("sequence", [("text", "a"), node])]
        case "repeat", (item, operator) if item[0] in ("choice", "repeat", "rule"):
            return "repeat", (("choice", [("sequence", [("class", "bé"), guarded(item)])]), operator)
        case ("choice" | "sequence") as kind, parts:
            return kind, list(map(guarded, parts))
    return node


def test_random_grammars(pair):
    name, vocab, compared = pair
    tokenizer = vocabulary(name)[0]
    near = [token for token in compared if set(tokenizer.piece(token).decode()) <= {*LETTERS, "c"}]
    for seed in range(200):
        gbnf = as_gbnf({rule: guarded(body) for rule, body in random_grammar(random.Random(seed)).items()})
        with grammar_sampler(vocab, gbnf) as sampler:
            walk_together(name, sampler, start(name, grammar=gbnf), near, steps=8)


@pytest.mark.parametrize(
    ("gbnf", "trigger"),
    [
        ('"ell" [a-z ]* "=" [0-9]+', "ell"),
        ('"x=" [0-9]+', r"(y?)d (x)="),
        ('"x=" [0-9]+', r"^[\s\S]*(x=)$"),
        ('"=" [0-9]+', None),
    ],
)
def test_a_lazy_grammar(pair, gbnf, trigger):
    name, vocab, compared = pair
    gbnf, path = f"root ::= {gbnf}", spelled(name, "Oh, hello world x=")
    patterns, tokens = ([trigger], []) if trigger else ([], path[-1:])
    constraint = start(name, grammar=gbnf, grammar_triggers=[*map(re.compile, patterns), *tokens])
    with grammar_sampler(vocab, gbnf, patterns, tokens) as sampler:
        walk_together(name, sampler, constraint, compared, path, steps=2)
    assert constraint.mask() is not None
