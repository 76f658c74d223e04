"""What a type of vocabulary provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from puna.formats.metadata import Metadata
from puna.tokenizers.special import find_special_tokens
from puna.tokenizers.vocabulary import Vocabulary

SPACE = "▁"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_BYTES = {text: bytes([byte]) for byte, text in enumerate(BYTE_TOKENS)}


class Scheme(ABC):
    """One way to encode the text between added tokens. Its tables are built when it first encodes."""

    space: ClassVar[str] = SPACE  # How tokens write one.
    default_ids: ClassVar[Mapping[str, int]] = {}  # By role, for a file that does not say.

    adds_space = False  # Whether `encode` puts a space before its text.
    needs_bos = needs_eos = False

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        """A subclass first sets the flags to what holds if the file does not say."""
        self._vocabulary = vocabulary
        newlines = [vocabulary.ids.get(text) for text in (self.written(b"\n"), BYTE_TOKENS[ord("\n")])]
        newline = next((token for token in newlines if token is not None), None)
        defaults = {**self.default_ids, "newline": newline}
        self.special = special = find_special_tokens(
            metadata, vocabulary.ids, len(vocabulary.texts), defaults
        )
        self.needs_bos = metadata.flag(
            "tokenizer.ggml.add_bos_token", self.needs_bos and special.bos is not None
        )
        # What follows a text that the model reads whole, as an encoder does.
        self.closing = special.eos if metadata.flag("tokenizer.ggml.add_eos_token", self.needs_eos) else None

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    def piece(self, text: str) -> bytes:
        """The bytes of an ordinary token that the file writes as `text`."""
        return _BYTES.get(text) or text.replace(self.space, " ").encode(errors="surrogateescape")

    def written(self, piece: bytes) -> str:
        """The inverse of `piece`."""
        return piece.decode(errors="surrogateescape").replace(" ", self.space)

    def _spell(self, character: str) -> list[int]:
        """A character that has no token, as its bytes' tokens, or failing that as the unknown token."""
        # They are known by their text, since a file need not have token types.
        texts, ids = [BYTE_TOKENS[byte] for byte in self.piece(character)], self._vocabulary.ids
        if all(text in ids for text in texts):
            return [ids[text] for text in texts]
        return [] if self.special.unk is None else [self.special.unk]
