"""Compiling grammars for one model."""

import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, TypeVar

from puna.errors import InputError, PunaError
from puna.grammar.alphabet import Alphabet
from puna.grammar.constraint import Constraint
from puna.grammar.lark import Grammar, embedded
from puna.grammar.library import compile_lark, one_line
from puna.grammar.token_rules import resolve_token_rules
from puna.grammar.triggers import Watch
from puna.tokenizers import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
KEPT_GRAMMARS, KEPT_ALPHABETS = 16, 4


class Masks:
    """Costs nothing until the first grammar starts. Any thread may use it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._lock = threading.Lock()
        self._alphabets: dict[frozenset[int], Alphabet] = {}
        self._compiled: dict[str, tuple[Alphabet, LLMatcher]] = {}

    def start(self, grammar: Grammar, *, strip_leading_space: bool = False) -> Constraint:
        """A new reply's constraint. `strip_leading_space` must be as in the reply's `TextStream`."""
        watch = Watch(grammar.triggers, self._tokenizer) if grammar.triggers else None
        strip_space = strip_leading_space and self._tokenizer.adds_space
        lark = f'start: " " {embedded(grammar)}' if strip_space and not watch else grammar.lark
        with self._lock:
            alphabet, compiled = _recall(self._compiled, lark, self._compile, KEPT_GRAMMARS)
            matcher = compiled.deep_copy()
        return _with_a_first_token(Constraint(self._tokenizer, alphabet, matcher, watch, strip_space))

    def _compile(self, lark: str) -> tuple[Alphabet, "LLMatcher"]:
        lark, named = resolve_token_rules(lark, self._tokenizer)
        alphabet = _recall(self._alphabets, named, lambda _: Alphabet(self._tokenizer, named), KEPT_ALPHABETS)
        matcher = compile_lark(lark, alphabet.trie)
        if matcher.is_error():
            raise InputError(f"the constraint cannot be compiled: {one_line(matcher.get_error())}")
        _with_a_first_token(Constraint(self._tokenizer, alphabet, matcher, None, False))
        return alphabet, matcher


def _with_a_first_token(constraint: Constraint) -> Constraint:
    try:
        constraint.mask()
    except PunaError as error:
        raise InputError(f"the constraint allows no reply: {error}") from None
    return constraint


def _recall(kept: dict[Key, Value], key: Key, make: Callable[[Key], Value], most: int) -> Value:
    """`lru_cache` on a method would make a cycle, and a dropped model is to be freed at once."""
    kept[key] = kept.pop(key) if key in kept else make(key)
    if len(kept) > most:
        del kept[next(iter(kept))]
    return kept[key]
