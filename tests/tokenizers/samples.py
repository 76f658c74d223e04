"""Small vocabularies made on the spot, published ones where they are at hand, and awkward text."""

import random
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


def _starts() -> list[str]:
    return sorted({word[:end] for word in WORDS for end in range(2, len(word) + 1)})


def _types(control: Sequence[str], byte_type: TokenType, words: int) -> list[int]:
    special = [TokenType.UNKNOWN if text == "<unk>" else TokenType.CONTROL for text in control]
    return [*special, TokenType.USER_DEFINED, *[byte_type] * 256, *[TokenType.NORMAL] * words]


both_schemes = pytest.mark.parametrize("keys", [byte_level_keys, sentencepiece_keys])
