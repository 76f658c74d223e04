"""What a type of vocabulary provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from puna.formats.metadata import Metadata
from puna.tokenizers.vocabulary import Vocabulary


class Scheme(ABC):
    """One way to encode the text between added tokens. Its tables are built when it first encodes."""

    adds_space = False  # Whether `encode` puts a space before its text.
    newlines: ClassVar[tuple[str, ...]] = ("\n", "<0x0A>")  # How the newline's token may be written.

    # What holds when the file does not say.
    default_ids: ClassVar[Mapping[str, int]] = {}
    needs_bos = False

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def piece(self, text: str) -> bytes:
        """The bytes of an ordinary token that the file writes as `text`."""

    @abstractmethod
    def written(self, piece: bytes) -> str:
        """The inverse of `piece`."""
