"""What every vocabulary type shares: added tokens, BOS, and the way back from ids to text."""

import re
from collections.abc import Callable, Iterable
from numbers import Integral

from puna.errors import InputError, ModelFileError
from puna.formats.metadata import Metadata
from puna.tokenizers.added_tokens import AddedTokens
from puna.tokenizers.composing import composed
from puna.tokenizers.scheme import Scheme
from puna.tokenizers.vocabulary import TokenType, Vocabulary

MOST_CHARACTERS = 2**28  # So that 32 bits can number the bytes of a word.

# U+DC80 to U+DCFF are left alone. They are how Python carries bytes that are not UTF-8.
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
# Older converters marked many control tokens as user-defined.
_LIKE_CONTROL = re.compile(r"<[|｜].+[|｜]>|<start_of_turn>|\[/?INST\]")
_WHITESPACE = " \t\n\r\v\f"


class Tokenizer:
    def __init__(self, metadata: Metadata, vocabulary: Vocabulary, scheme: Scheme) -> None:
        self.size = len(vocabulary.texts)
        self.special = scheme.special
        self.bos, self.eos, self.end_tokens = self.special.bos, self.special.eos, self.special.end
        self.closing = scheme.closing
        self.adds_space, self.needs_bos = scheme.adds_space, scheme.needs_bos
        if self.needs_bos and self.bos is None:
            raise ModelFileError("the vocabulary asks for a BOS token but names none")

        self._scheme = scheme
        self._composes = metadata.flag("tokenizer.ggml.normalizer.nfc", False)
        self._vocabulary = vocabulary
        self._pieces: list[bytes] = []
        self._control = frozenset(vocabulary.of_type(TokenType.CONTROL, TokenType.UNKNOWN))
        self._unused = frozenset(vocabulary.of_type(TokenType.UNUSED))
        added = [*vocabulary.of_type(TokenType.USER_DEFINED), *self._control]
        self._added_texts = {token: vocabulary.texts[token] for token in added}
        self._added = AddedTokens({text: token for token, text in self._added_texts.items()})
        lookalikes = {token for token, text in self._added_texts.items() if _LIKE_CONTROL.fullmatch(text)}
        infill = (self.special.fim_prefix, self.special.fim_suffix, self.special.fim_middle)
        self._guarded = self._control | self.end_tokens | lookalikes | {self.bos, *infill}
        self._absorbs_whitespace = _absorbing_tokens(metadata, self._added_texts)
        self._absorbing_mask = _absorbing_mask(metadata, vocabulary)

    def encode(
        self, text: str | bytes, *, add_bos: bool = False, add_eos: bool = False, special: bool = False
    ) -> list[int]:
        """`special` parses control tokens.

        If the model needs them, `add_bos` starts the ids with one BOS, and `add_eos` ends them with one EOS
        or SEP.
        """
        if isinstance(text, bytes):
            text = text.decode(errors="surrogateescape")
        if not isinstance(text, str):
            raise InputError(f"only a string or bytes can be tokenized, not {type(text).__name__}")
        tokens = self._encode(text, lambda start, end, token: special or token not in self._control, add_bos)
        closing = self._scheme.closing
        if add_eos and closing is not None and tokens[-1:] != [closing]:
            tokens.append(closing)
        return tokens

    def encode_pair(self, first: str, second: str) -> tuple[list[int], int]:
        """Two texts as a cross-encoder takes them, and where the second one starts."""
        opening, rest = self.encode(first, add_bos=True, add_eos=True), self.encode(second, add_eos=True)
        # BERT's SEP has closed the first text. RoBERTa has its EOS there, and then a separator too.
        between = [] if self._scheme.closes_with_sep or self.special.sep is None else [self.special.sep]
        return opening + between + rest, len(opening)

    def encode_mixed(
        self, text: str, trusted: Callable[[int, int], bool], *, add_bos: bool, markup: Iterable[int] = ()
    ) -> list[int]:
        """Parse a control token, or one of `markup`, at `text[start:end]` only if `trusted(start, end)`."""
        guarded = self._guarded.union(markup)
        return self._encode(
            text, lambda start, end, token: token not in guarded or trusted(start, end), add_bos
        )

    def piece(self, token: int, *, special: bool = False) -> bytes:
        """The token's bytes, which may be part of a character. Control tokens have none unless `special`."""
        if (type(token) is not int and not isinstance(token, Integral)) or not 0 <= token < self.size:
            raise InputError(f"a token id must be an integer from 0 to {self.size - 1}, not {token!r}")
        if token in self._unused or (token in self._control and not special):
            return b""
        if token in self._added_texts:
            return self._added_texts[token].encode(errors="surrogateescape")
        return self._scheme.piece(self._vocabulary.texts[token])

    def pieces(self) -> list[bytes]:
        """Every token's bytes, with control tokens written out. Callers share the list."""
        if not self._pieces:
            pieces = list(map(self._scheme.piece, self._vocabulary.texts))
            for token in (*self._added_texts, *self._unused):
                pieces[token] = self.piece(token, special=True)
            self._pieces = pieces
        return self._pieces

    def is_control(self, token: int) -> bool:
        """Whether the token is parsed and shown only on request."""
        return token in self._control

    def token_id(self, text: str) -> int | None:
        """The token whose whole text this is."""
        data = _encodable(text).encode(errors="surrogateescape")
        found = map(self._vocabulary.ids.get, (text, self._scheme.written(data)))
        return next((id for id in found if id is not None and self.piece(id, special=True) == data), None)

    def decode(self, tokens: Iterable[int], *, special: bool = False) -> str:
        """The inverse of `encode`. Bytes that are not UTF-8 become U+FFFD."""
        pieces = []
        space_was_added = self.adds_space
        for token in tokens:
            if piece := self.piece(token, special=special):
                is_added = token in self._added_texts
                pieces.append(piece.removeprefix(b" ") if space_was_added and not is_added else piece)
                space_was_added = self.adds_space and is_added
        return b"".join(pieces).decode(errors="replace")

    def _encode(self, text: str, allowed: Callable[[int, int, int], bool], add_bos: bool) -> list[int]:
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"a text may have {MOST_CHARACTERS:,} characters, and this has {len(text):,}")
        text = _encodable(text)
        tokens: list[int] = []
        position = 0
        for start, end, token in self._added.find(text, allowed):
            before = text[position:start]
            if token == self._absorbing_mask:
                before = before.rstrip(_WHITESPACE)
            self._append_plain(tokens, before)
            tokens.append(token)
            position = end
        self._append_plain(tokens, text[position:])
        return self._with_one_bos(tokens) if add_bos else tokens

    def _append_plain(self, tokens: list[int], text: str) -> None:
        if tokens and tokens[-1] in self._absorbs_whitespace:
            text = text.lstrip(_WHITESPACE)
        if text:
            tokens += self._scheme.encode(composed(text) if self._composes else text)

    def _with_one_bos(self, tokens: list[int]) -> list[int]:
        if self.bos is None or not self.needs_bos:
            return tokens
        first_other = next((at for at, token in enumerate(tokens) if token != self.bos), len(tokens))
        return [self.bos, *tokens[first_other:]]


def _encodable(text: str) -> str:
    try:
        text.encode("utf-32")  # Many times quicker than the pattern's search.
    except UnicodeEncodeError:
        return _LONE_SURROGATE.sub("\ufffd", text)
    return text


def _absorbing_mask(metadata: Metadata, vocabulary: Vocabulary) -> int | None:
    """These encoders' mask token takes in the whitespace before it."""
    keys = ("tokenizer.ggml.pre", "general.architecture", "general.name")
    names = " ".join(metadata.text(key, "") for key in keys)
    if not re.search("jina-v2-|jina-bert-v3|nomic-bert-moe|modern-bert", names):
        return None
    return vocabulary.ids.get("[MASK]" if "modern-bert" in names else "<mask>")


def _absorbing_tokens(metadata: Metadata, added_texts: dict[int, str]) -> frozenset[int]:
    """Phi-3's added tokens take in the whitespace after them. GGUF has no key for that, only the name."""
    if not re.search("phi-?3", metadata.text("general.name", ""), re.IGNORECASE):
        return frozenset()
    exempt = ("<unk>", "<s>", "<|endoftext|>")
    return frozenset(token for token, text in added_texts.items() if text not in exempt)
