"""What a type of vocabulary provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from puna.formats.metadata import Metadata
from puna.tokenizers.special import find_special_tokens
from puna.tokenizers.vocabulary import Vocabulary
from puna.tokenizers.words import Found, characters, text_of

SPACE = "▁"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_BYTES = {text: bytes([byte]) for byte, text in enumerate(BYTE_TOKENS)}
# A character's size in UTF-8, between these bounds. Each of U+DC80 to U+DCFF carries one stray byte.
_SIZE_BOUNDS = np.array([0x80, 0x800, 0xDC80, 0xDD00, 0x10000], np.int32)
_SIZES = np.array([1, 2, 3, 1, 3, 4])


class Scheme(ABC):
    """One way to encode the text between added tokens. Its tables are built when it first encodes."""

    space: ClassVar[str] = SPACE  # How tokens write one.
    default_ids: ClassVar[Mapping[str, int]] = {}  # By role, for a file that does not say.

    closes_with_sep: ClassVar[bool] = False

    adds_space = False  # Whether `encode` puts a space before its text.
    needs_bos = needs_eos = False

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        """A subclass first sets `needs_bos` and `needs_eos` to what holds if the file does not say."""
        self._vocabulary = vocabulary
        # These are known by their text, since a file need not have token types.
        self._byte_ids = np.array([vocabulary.ids.get(text, -1) for text in BYTE_TOKENS], np.int32)
        self._has_bytes = self._byte_ids.max() >= 0
        newline = vocabulary.ids.get(self.written(b"\n"), vocabulary.ids.get(BYTE_TOKENS[ord("\n")]))
        defaults = {**self.default_ids, "newline": newline}
        special = find_special_tokens(metadata, vocabulary.ids, len(vocabulary.texts), defaults)
        self.special = special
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

    def _spelled(self, found: Found) -> list[int]:
        """Each character that has no token becomes its bytes' tokens, or failing that the unknown token."""
        missing = found < 0
        if missing.any():
            if self._has_bytes:
                text = text_of(~found.compress(missing)).replace(self.space, " ")
                counts = np.ones(len(found), np.int64)
                counts[missing.nonzero()] = _SIZES.take(_SIZE_BOUNDS.searchsorted(characters(text), "right"))
                found = found.repeat(counts)
                data = np.frombuffer(text.encode(errors="surrogateescape"), np.uint8)
                found[(found < 0).nonzero()] = self._byte_ids.take(data)
            unknown = self.special.unk
            found = found[found >= 0] if unknown is None else np.where(found < 0, unknown, found)
        tokens: list[int] = found.tolist()
        return tokens
