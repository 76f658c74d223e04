"""Constraints to token masks. Every constraint becomes Lark text, from which llguidance makes the masks."""

from puna.grammar.constraint import Constraint
from puna.grammar.lark import Grammar, embedded, literal, token_rule
from puna.grammar.loosening import looser_schemas
from puna.grammar.masks import Masks
from puna.grammar.requests import grammar_of, parsed
from puna.grammar.schemas import json_rule

__all__ = [
    "Constraint",
    "Grammar",
    "Masks",
    "embedded",
    "grammar_of",
    "json_rule",
    "literal",
    "looser_schemas",
    "parsed",
    "token_rule",
]
