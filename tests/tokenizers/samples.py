"""Small vocabularies made on the spot, published ones where they are at hand, and awkward text."""

import random
import struct
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from puna.formats.metadata import Metadata
from puna.formats.reader import read_gguf
from puna.tokenizers import Tokenizer, load_tokenizer
from puna.tokenizers.byte_level import LETTERS
from puna.tokenizers.vocabulary import TokenType

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
PUBLISHED = ["deepseek-coder", "deepseek-llm", "gpt-2", "llama-spm", "mpt", "phi-3", "starcoder"]
CONTROL = ("<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>")
WORDS = ("red", " red", " green", " blue", " sky", "aa", "  ", "\n\n", "<s", "</", "</s")
FRAGMENTS = (
    *"aAzZ09 \t\n\r'.,!?<>|/_-$+=^~`\\\"(){}[]@#%&*",
    *"éßñÅµǅʰЖжΩאبहिक्ก中文あカ한²½٣１，。…“”€©\u0301\u200d\u00a0\u2003\u3000\u2028\x85😀🦙🇫",
    *(
        "  ",
        "    ",
        "\n\n",
        "\r\n",
        " \n",
        "'s",
        "'LL",
        "'re",
        "123",
        "12345",
        " the",
        " iPhone",
        "HTTPServer",
    ),
    *WORDS,
)


def data_path(name: str) -> Path:
    if not (DATA / name).exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return DATA / name


@cache
def published_metadata(name: str) -> Metadata:
    return read_gguf(data_path(f"vocab/ggml-vocab-{name}.gguf")).metadata


@cache
def published(name: str) -> Tokenizer:
    return load(published_metadata(name))


def random_text(rng: random.Random, most: int = 30) -> str:
    return "".join(rng.choices(FRAGMENTS, k=rng.randint(0, most)))


def random_unicode(rng: random.Random, most: int = 30) -> str:
    """The same, mixed with characters from all over Unicode."""
    pools = rng.choices([FRAGMENTS, *_stable_characters()], k=rng.randint(0, most))
    return "".join(map(rng.choice, pools))


@cache
def _stable_characters() -> list[list[str]]:
    """By major category, those whose class is the same in every library's version of Unicode."""
    pools: dict[str, list[str]] = {}
    for character in map(chr, range(0x21000)):
        category = unicodedata.category(character)
        if category not in ("Cn", "Cs") and category == unicodedata.ucd_3_2_0.category(character):
            pools.setdefault(category if category[0] == "L" else category[0], []).append(character)
    return list(pools.values())


def load(keys: Any) -> Tokenizer:
    tokenizer = load_tokenizer(Metadata(keys))
    assert tokenizer is not None
    return tokenizer


def prefixed(**keys: Any) -> dict[str, Any]:
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None}


def byte_level_keys(control: Sequence[str] = CONTROL, **changes: Any) -> dict[str, Any]:
    """The control tokens, `<think>`, every byte, and each start of the WORDS."""
    words = ["".join(LETTERS[byte] for byte in start.encode()) for start in _starts()]
    keys = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": [*control, "<think>", *LETTERS, *words],
        "token_type": _types(control, TokenType.NORMAL, len(words)),
        "merges": [f"{word[:-1]} {word[-1]}" for word in words],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return prefixed(**keys | changes)


def sentencepiece_keys(control: Sequence[str] = CONTROL, **changes: Any) -> dict[str, Any]:
    """The same, with a token for each character of the WORDS as well."""
    words = [text.replace(" ", "▁") for text in (*sorted(set("".join(WORDS) + ">")), *_starts())]
    tokens = [*control, "<think>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    keys = {
        "model": "llama",
        "tokens": tokens,
        "token_type": _types(control, TokenType.BYTE, len(words)),
        "scores": [-float(token) for token in range(len(tokens))],
    }
    return prefixed(**keys | changes)


def gemma_keys(control: Sequence[str] = CONTROL, **changes: Any) -> dict[str, Any]:
    merges = [f"{word[:-1]} {word[-1]}" for word in (start.replace(" ", "▁") for start in _starts())]
    keys = {"model": "gemma4", "merges": merges, "bos_token_id": 1, "eos_token_id": 2}
    return sentencepiece_keys(control, **keys | changes)


def unigram_keys(control: Sequence[str] = CONTROL, **changes: Any) -> dict[str, Any]:
    keys = {
        "model": "t5",
        "add_space_prefix": True,
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return sentencepiece_keys(control, **keys | changes)


def plamo_keys(control: Sequence[str] = CONTROL, **changes: Any) -> dict[str, Any]:
    tokens = [text.replace("▁", " ") for text in sentencepiece_keys(control)["tokenizer.ggml.tokens"]]
    return sentencepiece_keys(control, **{"model": "plamo2", "tokens": tokens} | changes)


def rwkv_keys(control: Sequence[str] = CONTROL, **changes: Any) -> dict[str, Any]:
    pieces = [bytes([byte]) for byte in range(256)] + [start.encode() for start in _starts()]
    tokens = [*control, "<think>", *(repr(piece)[2:-1] for piece in pieces)]
    return byte_level_keys(control, **{"model": "rwkv", "tokens": tokens} | changes)


def wordpiece_keys(**changes: Any) -> dict[str, Any]:
    words = ["▁un", "▁a", "able", "ab", "a", "▁cafe", "▁Café", "▁,", "▁中"]
    keys = {
        "model": "bert",
        "tokens": ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words],
        "token_type": [TokenType.CONTROL] * 5 + [TokenType.NORMAL] * len(words),
        **{f"{role}_token_id": id for id, role in enumerate(["unknown", "cls", "seperator", "mask"], 1)},
    }
    return prefixed(**keys | changes)


def character_map(rules: dict[str, str]) -> list[int]:
    """SentencePiece's compiled form, at its most wasteful: 256 units for the children of each node."""
    units, replacements, children = [256 << 10] + [1 << 31] * 511, b"", {b"": 256}
    for source, replacement in rules.items():
        key = source.encode()
        for end, byte in enumerate(key, 1):
            index = children[key[: end - 1]] ^ byte
            if key[:end] not in children:
                children[key[:end]] = len(units)
                units[index] = (index ^ len(units)) << 10 | byte
                units += [1 << 31] * 256
        units[index] |= 1 << 8
        units[children[key]] |= len(replacements)
        replacements += replacement.encode() + b"\0"
    return list(struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements)


def _starts() -> list[str]:
    return sorted({word[:end] for word in WORDS for end in range(2, len(word) + 1)})


def _types(control: Sequence[str], byte_type: TokenType, words: int) -> list[int]:
    special = [TokenType.UNKNOWN if text == "<unk>" else TokenType.CONTROL for text in control]
    return [*special, TokenType.USER_DEFINED, *[byte_type] * 256, *[TokenType.NORMAL] * words]


both_schemes = pytest.mark.parametrize("keys", [byte_level_keys, sentencepiece_keys])
# All but WordPiece, which loses case, accents and spaces.
LOSSLESS = [byte_level_keys, sentencepiece_keys, gemma_keys, unigram_keys, plamo_keys, rwkv_keys]
lossless_schemes = pytest.mark.parametrize("keys", LOSSLESS)
