"""GPT-2's scheme: cut text into words, and merge each word's bytes by a ranked list of pairs."""

import codecs

import regex  # type: ignore[import-untyped]

from puna.errors import ModelFileError
from puna.formats.metadata import Metadata
from puna.tokenizers.merging import WordCache, merge
from puna.tokenizers.pre_tokenizers import find_pre_tokenizer
from puna.tokenizers.scheme import Scheme
from puna.tokenizers.vocabulary import Vocabulary

# Tokens are stored with one visible letter for each byte. A byte that Latin-1 cannot show takes the
# next letter from U+0100 on.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
LETTERS = [chr(0x100 + _INVISIBLE.index(byte) if byte in _INVISIBLE else byte) for byte in range(256)]
_BYTES = {ord(letter): byte for byte, letter in enumerate(LETTERS)}


class ByteLevel(Scheme):
    newlines = (LETTERS[ord("\n")],)

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        pre_tokenizer = find_pre_tokenizer(metadata.text("tokenizer.ggml.pre", "") or "default")
        self.needs_bos = pre_tokenizer.needs_bos
        self._ignore_merges = pre_tokenizer.ignore_merges
        self._patterns = [regex.compile(f"({pattern})") for pattern in pre_tokenizer.patterns]

        merges = metadata.texts("tokenizer.ggml.merges", None)
        if merges is None:
            raise ModelFileError("the BPE vocabulary has no merges (tokenizer.ggml.merges)")
        if malformed := [pair for pair in merges if " " not in pair]:
            raise ModelFileError(f"the BPE merge {malformed[0][:40]!r} is not two tokens and a space")
        self._ranks = dict(zip(merges, range(len(merges)), strict=True))
        self._ids = vocabulary.ordinary_ids()
        self._cache = WordCache()

    def encode(self, text: str) -> list[int]:
        words = [text]
        for pattern in self._patterns:
            words = [part for word in words for part in pattern.split(word) if part]
        return self._cache.encode(words, self._encode_word)

    def written(self, piece: bytes) -> str:
        return piece.decode("latin-1").translate(LETTERS)

    def piece(self, text: str) -> bytes:
        try:
            return codecs.charmap_encode(text, "strict", _BYTES)[0]
        except (
            UnicodeEncodeError
        ):  # A token added after training is stored as plain text, whatever its type says.
            return text.encode(errors="surrogateescape")

    def _encode_word(self, word: str) -> list[int]:
        letters = word.encode(errors="surrogateescape").decode("latin-1").translate(LETTERS)
        if self._ignore_merges and letters in self._ids:
            return [self._ids[letters]]
        # Real vocabularies lack a few bytes, and their publishers' tokenizers leave those out too.
        return [self._ids[part] for part in merge(letters, self._rank) if part in self._ids]

    def _rank(self, left: str, right: str) -> int | None:
        return self._ranks.get(f"{left} {right}") if left + right in self._ids else None
