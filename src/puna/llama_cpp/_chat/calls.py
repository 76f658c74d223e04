"""Tool calls that are not in a template's own markup."""

import secrets

from puna.chat import Delta, PlainReader, Reply, ToolCall, ToolCallDelta, Turn
from puna.chat.dialects.dialect import Dialect
from puna.chat.layout import Layout, Schemas
from puna.chat.reading.reader import ParsingReader
from puna.chat.reply_grammar import reply_grammar
from puna.chat.thinking import Start
from puna.grammar import Grammar, json_rule
from puna.tokenizers import Tokenizer

FUNCTIONS = Dialect(heads=("functions.$name:\n",), separator="\n")


def calling_turn(tokenizer: Tokenizer, tokens: list[int], schemas: Schemas, name: str | None) -> Turn:
    """The reply is the named tool's arguments, or with no name one or more calls under their tools' names."""
    if name is not None:
        grammar = Grammar(f"start: {json_rule(schemas[name])}", ())
        return Turn(tokens=tokens, grammar=grammar, shown=frozenset(), reader=_Arguments(name))
    layout = Layout(None, Start.ANSWER, FUNCTIONS, schemas, must_call=True, several_calls=True)
    reader = ParsingReader(layout, "none", secrets.token_hex())
    return Turn(
        tokens=tokens, grammar=reply_grammar(tokenizer, layout, None), shown=frozenset(), reader=reader
    )


class _Arguments(PlainReader):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._id, self._name = f"call_{secrets.token_hex(12)}", name

    def push(self, text: str) -> list[Delta]:
        id, name = (None, None) if self._pieces else (self._id, self._name)
        call = ToolCallDelta(index=0, id=id, name=name, arguments=text)
        return [Delta(tool_call=call) for _ in super().push(text)]

    def reply(self) -> Reply:
        return Reply(tool_calls=(ToolCall(id=self._id, name=self._name, arguments=super().reply().content),))
