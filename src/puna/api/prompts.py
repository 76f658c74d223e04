"""From whatever a caller gives as a prompt to checked token ids, and back to text."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any, TypeAlias, TypeGuard

from puna.chat import load_template
from puna.errors import InputError, ModelFileError, TemplateError
from puna.formats.metadata import Metadata
from puna.tokenizers import TextStream, Tokenizer, load_tokenizer

Prompt: TypeAlias = str | Sequence[int]
Messages: TypeAlias = Sequence[Mapping[str, Any]]


def is_conversation(prompt: object) -> TypeGuard[Messages]:
    return isinstance(prompt, list | tuple) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


class Prompts:
    """`logit_count` is None if the weights are not loaded."""

    def __init__(self, metadata: Metadata, logit_count: int | None) -> None:
        self._tokenizer = tokenizer = load_tokenizer(metadata)
        self.template = load_template(metadata, tokenizer) if tokenizer else None
        self.end_tokens = tokenizer.end_tokens if tokenizer else frozenset[int]()
        self.vocabulary_size = logit_count or self._with_vocabulary().size
        if tokenizer and tokenizer.size != self.vocabulary_size:
            raise ModelFileError(
                f"the vocabulary has {tokenizer.size} tokens, but the tensors have {logit_count}"
            )

    def encode(self, prompt: Prompt | Messages) -> list[int]:
        if isinstance(prompt, str | bytes):
            tokens = self.tokenize(prompt, add_bos=True, special=True)
        elif not is_conversation(prompt):
            tokens = self._checked(prompt)
        elif self.template is None:
            raise TemplateError("the model has no chat template, so it can only continue a text")
        else:
            tokens = self.template.encode(prompt)
        if not tokens:
            raise InputError("the prompt is empty")
        return tokens

    def tokenize(self, text: str | bytes, *, add_bos: bool, special: bool) -> list[int]:
        if not isinstance(text, str | bytes):
            raise InputError(f"only text can be tokenized, not {reprlib.repr(text)}")
        return self._with_vocabulary().encode(text, add_bos=add_bos, special=special)

    def detokenize(self, tokens: Iterable[int], *, special: bool) -> str:
        return self._with_vocabulary().decode(self._checked(tokens), special=special)

    def text_stream(self, stop: Sequence[str], *, opens_text: bool) -> TextStream | None:
        if self._tokenizer is None and not stop:
            return None
        return TextStream(self._with_vocabulary(), stop, strip_leading_space=opens_text)

    def _with_vocabulary(self) -> Tokenizer:
        if self._tokenizer is None:
            raise InputError("the model's file has no vocabulary, so it takes token ids and not text")
        return self._tokenizer

    def _checked(self, tokens: Any) -> list[int]:
        ordered = isinstance(tokens, Iterable) and not isinstance(tokens, bytes | bytearray | Mapping | Set)
        ids: list[Any] = list(tokens) if ordered else [None]
        if not all(issubclass(kind, Integral) for kind in set(map(type, ids))):
            raise InputError(f"expected text, token ids or messages, not {reprlib.repr(tokens)}")
        for token in (min(ids, default=0), max(ids, default=0)):
            if not 0 <= token < self.vocabulary_size:
                raise InputError(
                    f"token id {token} is outside the vocabulary, 0 to {self.vocabulary_size - 1}"
                )
        return list(map(int, ids))
