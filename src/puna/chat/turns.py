"""Everything that one turn of a conversation needs before its first token."""

from dataclasses import dataclass
from typing import Any

from puna.chat.readers import PlainReader, Reader
from puna.chat.template import Messages, load_template
from puna.errors import TemplateError
from puna.formats.metadata import Metadata
from puna.options.chat import ChatOptions
from puna.tokenizers import Tokenizer


@dataclass(frozen=True, kw_only=True)
class Turn:
    """`shown` are the control tokens whose text the reader must be given."""

    tokens: list[int]
    grammar: Any
    shown: frozenset[int]
    reader: Reader


class Chat:
    def __init__(self, metadata: Metadata, tokenizer: Tokenizer) -> None:
        self._template = load_template(metadata, tokenizer)
        self.has_template = self._template is not None

    def prepare(self, messages: Messages, options: ChatOptions, constraint: Any, seed: int) -> Turn:
        if self._template is None:
            raise TemplateError("the model has no chat template, so it can only continue a text")
        tokens = self._template.encode(messages, tools=options.tools, **options.chat_template_kwargs or {})
        return Turn(tokens=tokens, grammar=constraint, shown=frozenset(), reader=PlainReader())
