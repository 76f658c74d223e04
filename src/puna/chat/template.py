"""A model's chat template."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from puna.chat.markers import REPLY_TAGS, control_token, markup_tokens
from puna.chat.messages import Message, checked_messages, checked_value
from puna.chat.origin import Marked, own, owning
from puna.errors import TemplateError
from puna.formats.metadata import Metadata
from puna.tokenizers import Tokenizer

if TYPE_CHECKING:
    from puna.chat.sandbox import Sandbox

Messages = Sequence[Mapping[str, Any]]
DEFAULT_KEY = "tokenizer.chat_template"

# The names that templates know special tokens by, and the keys that hold those which `Tokenizer` does not.
_TOKEN_KEYS = {"unk_token": "tokenizer.ggml.unknown_token_id", "pad_token": "tokenizer.ggml.padding_token_id"}
# Many RWKV files have only this name, which llama.cpp's converter wrote in place of a template.
_NAMED = {
    "rwkv-world": "{% for each in messages %}{{ each.role | capitalize }}: {{ each.content | trim }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
}


class ChatTemplate:
    """Compiled at first use, so a broken template does not stop its model from loading."""

    def __init__(self, source: str, tokenizer: Tokenizer, special_tokens: Mapping[str, int]) -> None:
        self.source = source
        self._tokenizer = tokenizer
        self._token_texts = {
            name: own(tokenizer.piece(token, special=True).decode(errors="replace"))
            for name, token in special_tokens.items()
        }

    def render(self, messages: Messages, **variables: Any) -> str:
        """The prompt as text, for reading. Tokenizing it would let the messages make control tokens."""
        return self.run(checked_messages(messages), variables).plain()

    def encode(self, messages: Messages, **variables: Any) -> list[int]:
        return self.tokenize(self.run(checked_messages(messages), variables))

    def run(self, checked: list[Message], variables: Mapping[str, Any]) -> Marked:
        names = {
            "tools": None,
            "documents": None,
            "add_generation_prompt": True,
            **self._token_texts,
            **{name: checked_value(value, name) for name, value in variables.items()},
            "messages": [with_reply_tags(message, self._reply_tags) for message in checked],
        }
        return self._sandbox.render(names)

    def tokenize(self, prompt: Marked) -> list[int]:
        """Only text that the template itself wrote becomes control tokens, or tags such as `<think>`."""
        text = prompt.plain()
        # A stray newline before the template's own BOS must not earn the prompt a second one.
        bos = self._token_texts.get("bos_token")
        indent = len(text) - len(text.lstrip())
        has_late_bos = bos and indent and text.startswith(bos, indent) and prompt.is_own(0, indent + len(bos))
        return self._tokenizer.encode_mixed(
            text, prompt.is_own, add_bos=not has_late_bos, markup=self._markup
        )

    @cached_property
    def _reply_tags(self) -> list[str]:
        return [tag for tag in REPLY_TAGS if control_token(self._tokenizer, tag) is None]

    @cached_property
    def _markup(self) -> frozenset[int]:
        return markup_tokens(self._tokenizer, self.source)

    @cached_property
    def _sandbox(self) -> "Sandbox":
        from puna.chat.sandbox import Sandbox  # Jinja is slow to import, and plain generation needs none.

        if not isinstance(self.source, str):
            raise TemplateError("the chat template is not text")
        return Sandbox(self.source.removeprefix("\ufeff"))


def with_reply_tags(message: Message, tags: Sequence[str] = REPLY_TAGS) -> Message:
    """A reply that kept its reasoning or calls inline comes back with the tokens that the model wrote."""
    if message["role"] != "assistant":
        return message
    return message | {"content": owning(message["content"], list(tags))}


def load_template(metadata: Metadata, tokenizer: Tokenizer, key: str = DEFAULT_KEY) -> ChatTemplate | None:
    """None if the file has no template. This never fails: a broken template raises when it is used."""
    source: Any = metadata.get(key, "")
    if isinstance(source, str) and not (source := _NAMED.get(source, source)):
        return None
    return ChatTemplate(source, tokenizer, named_tokens(metadata, tokenizer))


def named_tokens(metadata: Metadata, tokenizer: Tokenizer) -> dict[str, int]:
    tokens = {name: metadata.get(key) for name, key in _TOKEN_KEYS.items()}
    tokens |= {"bos_token": tokenizer.bos, "eos_token": tokenizer.eos}
    return {
        name: token for name, token in tokens.items() if type(token) is int and 0 <= token < tokenizer.size
    }
