"""The vocabulary in SentencePiece's own tokenizer.model, of which a few protobuf fields are all we need."""

import io
import struct
from collections.abc import Iterator
from typing import Any

from puna.convert.vocabulary.table import Token, TokenTable, character_map_keys
from puna.errors import ModelFileError, UnsupportedError
from puna.tokenizers.vocabulary import TokenType

# Field numbers: of the model, of a piece, of the trainer's settings and of the normalizer's.
PIECE, TRAINER, NORMALIZER = 1, 2, 3
TEXT, SCORE, TYPE = 1, 2, 3
ALGORITHM, SPACE_AS_SUFFIX = 3, 24
CHARACTER_MAP, SPACE_PREFIX, SQUEEZE_SPACES = 2, 3, 4
UNIGRAM, BPE = 1, 2


def read_tokenizer_model(data: bytes) -> TokenTable:
    try:
        fields = list(_fields(data))
        tokens = [_token(dict(_fields(value))) for number, value in fields if number == PIECE]
        trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (TRAINER, NORMALIZER))
        rules = character_map_keys(normalizer.get(CHARACTER_MAP, b""))
    except (LookupError, TypeError, ValueError, OverflowError, struct.error):
        raise ModelFileError("tokenizer.model is damaged, or is not a SentencePiece model") from None
    algorithm = trainer.get(ALGORITHM, UNIGRAM)
    if algorithm not in (UNIGRAM, BPE) or trainer.get(SPACE_AS_SUFFIX):
        raise UnsupportedError("tokenizer.model is not a kind of SentencePiece that GGUF can hold")
    squeezes = bool(normalizer.get(SQUEEZE_SPACES, True))
    keys: dict[str, Any] = {"pre": "default", "add_space_prefix": bool(normalizer.get(SPACE_PREFIX, True))}
    if algorithm == BPE:
        if rules or squeezes:
            raise UnsupportedError("tokenizer.model normalizes text, which GGUF's SentencePiece BPE does not")
        return TokenTable(dict(enumerate(tokens)), keys | {"model": "llama"})
    keys |= {"model": "t5", "remove_extra_whitespaces": squeezes, **rules}
    unknown = [id for id, token in enumerate(tokens) if token.type == TokenType.UNKNOWN]
    return TokenTable(dict(enumerate(tokens)), keys, roles={"unknown": unknown[0]} if unknown else {})


def _token(piece: dict[int, Any]) -> Token:
    (score,) = struct.unpack("<f", piece.get(SCORE, bytes(4)))
    return Token(str(piece[TEXT], "utf-8"), TokenType(piece.get(TYPE, TokenType.NORMAL)), score)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, and its value: an int if it is a varint, or else its bytes."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, wire_type = divmod(_varint(stream), 8)
        if wire_type == 0:
            yield number, _varint(stream)
            continue
        size = _varint(stream) if wire_type == 2 else {1: 8, 5: 4}[wire_type]
        if len(value := stream.read(size)) < size:
            raise ValueError("a field runs past the end")
        yield number, value


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a varint is too long")
