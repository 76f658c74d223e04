"""GBNF to Lark, with llama.cpp's meaning.

GBNF describes characters. llguidance is fast only on long terminals, which it lexes greedily. So as
much as possible becomes a terminal, and then each one that greed could harm is split.
"""

from functools import lru_cache

from puna.grammar.gbnf.inlining import inline_rules
from puna.grammar.gbnf.parser import parse
from puna.grammar.gbnf.terminals import choose_terminals
from puna.grammar.gbnf.writer import write_lark


@lru_cache(maxsize=32)
def to_lark(gbnf: str) -> str:
    rules = inline_rules(parse(gbnf))
    return write_lark(rules, choose_terminals(rules))
