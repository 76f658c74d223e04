"""From whatever a caller gives as a prompt to checked token ids, and back to text."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias, TypeGuard

from puna.chat import Chat, PlainReader, Turn
from puna.errors import InputError, ModelFileError
from puna.formats.metadata import Metadata
from puna.grammar import Masks, grammar_of
from puna.options import GenerationOptions
from puna.tokenizers import TextStream, Tokenizer, infill_prompt, load_tokenizer
from puna.tokenizers.infill import FILENAME, Files


@dataclass(frozen=True)
class Infill:
    """A prompt for the text between `prefix` and `suffix`. `files` maps other files' names to their texts."""

    prefix: str
    suffix: str
    _: KW_ONLY
    spm_infill: bool = False  # The model is shown the suffix first.
    files: Files = ()
    filename: str = FILENAME


Messages: TypeAlias = Sequence[Mapping[str, Any]]
Prompt: TypeAlias = str | Sequence[int] | Infill | Messages

CHAT_ONLY = ("tools", "chat_template", "chat_template_kwargs", "continue_final_message")


def is_conversation(prompt: object) -> TypeGuard[Messages]:
    return isinstance(prompt, list | tuple) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


class Prompts:
    """`logit_count` is None if the weights are not loaded."""

    def __init__(self, metadata: Metadata, logit_count: int | None) -> None:
        self._metadata = metadata
        self.tokenizer = tokenizer = load_tokenizer(metadata)
        self.vocabulary_size = logit_count or self.with_vocabulary().size
        if tokenizer and tokenizer.size != self.vocabulary_size:
            raise ModelFileError(
                f"the vocabulary has {tokenizer.size} tokens, but the tensors have {logit_count}"
            )

    @cached_property
    def chat(self) -> Chat:
        return Chat(self._metadata, self.with_vocabulary())

    @cached_property
    def masks(self) -> Masks:
        return Masks(self.with_vocabulary())

    @property
    def rerank_template(self) -> str:
        return self._metadata.text("tokenizer.chat_template.rerank", "")

    def prepare(self, prompt: Prompt, options: GenerationOptions, seed: int) -> Turn:
        grammar = grammar_of(options)
        if is_conversation(prompt):
            turn = self.chat.prepare(prompt, options, grammar, seed)
        elif needing := [name for name in CHAT_ONLY if getattr(options, name)]:
            raise InputError(f"{needing[0]} needs messages, and does not apply to a raw prompt")
        else:
            turn = Turn(tokens=self.encode(prompt), grammar=grammar, shown=frozenset(), reader=PlainReader())
        if not turn.tokens:
            raise InputError("the prompt is empty")
        return turn

    def encode(self, prompt: object, *, add_bos: bool = True) -> list[int]:
        if isinstance(prompt, str | bytes):
            return self.with_vocabulary().encode(prompt, add_bos=add_bos, special=True)
        if isinstance(prompt, Infill):
            return infill_prompt(
                self.with_vocabulary(), prompt.prefix, prompt.suffix,
                suffix_first=prompt.spm_infill, files=prompt.files, filename=prompt.filename,
            )  # fmt: skip
        return self._checked(prompt)

    def detokenize(self, tokens: Iterable[int], *, special: bool) -> str:
        return self.with_vocabulary().decode(self._checked(tokens), special=special)

    def piece(self, token: int) -> bytes:
        return self.tokenizer.piece(token, special=True) if self.tokenizer else b""

    def text_stream(self, turn: Turn, options: GenerationOptions, *, opens_text: bool) -> TextStream | None:
        if self.tokenizer is None and not options.stop:
            return None
        shown = range(self.vocabulary_size) if options.special else turn.shown
        return TextStream(self.with_vocabulary(), options.stop, strip_leading_space=opens_text, special=shown)

    def with_vocabulary(self) -> Tokenizer:
        if self.tokenizer is None:
            raise InputError("the model's file has no vocabulary, so it takes token ids and not text")
        return self.tokenizer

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
