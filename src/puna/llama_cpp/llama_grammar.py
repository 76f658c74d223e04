"""Grammars that a reply must obey."""

import sys
from pathlib import Path
from typing import Any, Self

from puna.grammar import grammar_of
from puna.options.constraints import ConstraintOptions

__all__ = ["JSON_GBNF", "LlamaGrammar"]

JSON_GBNF = r"""
root   ::= object
object ::= "{" gap (member (gap "," gap member)* gap)? "}"
member ::= text gap ":" gap value
value  ::= object | "[" gap (value (gap "," gap value)* gap)? "]" | text | number | "true" | "false" | "null"
text   ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\/bfnrt] | "\\u" [0-9A-Fa-f]{4})* "\""
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([Ee] [+-]? [0-9]+)?
gap    ::= [ \t\n]{0,20}
"""


class LlamaGrammar:
    """It is checked when it is made, and keeps no state, so any number of replies may share it."""

    def __init__(self, *args: Any, _grammar: str, _kind: str = "grammar", **kwargs: Any) -> None:
        self._grammar, self._option = _grammar, {_kind: _grammar}
        grammar_of(ConstraintOptions.from_keywords(self._option))

    @classmethod
    def from_string(cls, grammar: str, verbose: bool = True) -> Self:
        return cls(_grammar=grammar)._shown(verbose)

    @classmethod
    def from_file(cls, file: str | Path, verbose: bool = True) -> Self:
        return cls.from_string(Path(file).read_text("utf-8"), verbose)

    @classmethod
    def from_json_schema(cls, json_schema: str, verbose: bool = True) -> Self:
        return cls(_grammar=json_schema, _kind="json_schema")._shown(verbose)

    def reset(self) -> None:
        """Programs for version 0.2.28 call this between replies, each of which starts afresh anyway."""

    def _shown(self, verbose: bool) -> Self:
        if verbose:
            print(self._grammar, file=sys.stderr)
        return self
