"""Tool calls for formats that have no markup of their own."""

import secrets

from puna.chat import Delta, PlainReader, Reply, ToolCall, ToolCallDelta, Turn
from puna.chat.dialects.dialect import Dialect
from puna.chat.layout import Layout
from puna.chat.reading.reader import ParsingReader
from puna.chat.reply_grammar import reply_grammar
from puna.chat.thinking import Start
from puna.grammar import Grammar, json_rule
from puna.llama_cpp._chat.exchange import Exchange

FUNCTIONS = Dialect(heads=("functions.$name:\n",), separator="\n")


def demanded_calls(exchange: Exchange, prompt: str) -> Turn:
    """If `tool_choice` names a tool, the whole reply is that tool's arguments."""
    if (name := exchange.options.named_tool) is None:
        return _chosen_calls(exchange, prompt)
    grammar = Grammar(f"start: {json_rule(exchange.schemas[name])}", ())
    return Turn(tokens=exchange.tokens(prompt), grammar=grammar, shown=frozenset(), reader=_Arguments(name))


def _chosen_calls(exchange: Exchange, prompt: str) -> Turn:
    """The reply is one or more calls, each under the name of its tool."""
    layout = Layout(None, Start.ANSWER, FUNCTIONS, exchange.schemas, must_call=True, several_calls=True)
    return Turn(
        tokens=exchange.tokens(prompt),
        grammar=reply_grammar(exchange.llama.model.tokenizer, layout, None),
        shown=frozenset(),
        reader=ParsingReader(layout, "none", secrets.token_hex()),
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
