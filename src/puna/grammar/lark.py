"""A grammar in llguidance's Lark, and expressions to compose one from.

llguidance's lexer never goes back: a terminal takes all the text that it can. So whoever composes a
grammar must see that no terminal can run on into what follows it.
"""

import json
from dataclasses import dataclass

from puna.options.constraints import Trigger


@dataclass(frozen=True)
class Grammar:
    """Lark text whose token rules are written as in GBNF: `<[1,5-9]>`, `<think>`, and `!` before either.

    With triggers, the grammar is lazy: the reply is free until one of them occurs.
    """

    lark: str
    triggers: tuple[Trigger, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "triggers", tuple(self.triggers))


def literal(text: str) -> str:
    return json.dumps(text)


def token_rule(token_id: int) -> str:
    """This one token, for rules but not terminals. In the whole grammar, it then never matches as text."""
    return f"<[{token_id}]>"


def embedded(grammar: Grammar) -> str:
    """A whole grammar inside a rule of another, with names of its own and without its triggers."""
    return f"%lark {{\n{grammar.lark}\n}}"
