"""Tokenizers against llama.cpp, on the same files."""

import random
from contextlib import closing, contextmanager
from itertools import filterfalse, pairwise

import llama_cpp
import numpy as np
import pytest

from puna.formats.writer import write_gguf
from puna.tokenizers.pre_tokenizers import PRE_TOKENIZERS
from tests.tokenizers.samples import (
    PUBLISHED,
    byte_level_keys,
    data_path,
    load,
    published,
    published_metadata,
    random_text,
)

CASED = ("tekken", "pixtral", "gpt-4o", "llama4")


@contextmanager
def reference(path):
    with closing(llama_cpp.Llama(str(path), vocab_only=True, verbose=False)) as model:
        yield model


def random_texts(name, count):
    """Without the characters on which llama.cpp departs from the publisher's pattern."""

    def departs(character):
        if character.isascii():
            return False
        if name in CASED:  # It takes these letters as upper and lower case at once.
            return character.lower() != character.upper()
        # It takes these spaces out of the patterns' own ranges of characters.
        return name in ("deepseek-llm", "deepseek-coder") and character.isspace()

    rng = random.Random(1)
    return ["".join(filterfalse(departs, random_text(rng))) for _ in range(count)]


def assert_same_ids(tokenizer, model, texts, special=False):
    for text in texts:
        expected = model.tokenize(text.encode(), add_bos=False, special=special)
        assert tokenizer.encode(text, special=special) == expected, ascii(text)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_vocabulary(name):
    tokenizer, rng = published(name), random.Random(0)
    texts = published_metadata(name).texts("tokenizer.ggml.tokens")
    with reference(data_path(f"vocab/ggml-vocab-{name}.gguf")) as model:
        assert_same_ids(tokenizer, model, random_texts(name, 1000))
        edges = texts[:3] + texts[-64:]
        mixed = [rng.choice(edges) + text + rng.choice(edges) for text in random_texts(name, 300)]
        assert_same_ids(tokenizer, model, mixed, special=True)
        assert tokenizer.encode("", add_bos=True) == model.tokenize(b"", add_bos=True)

        vocabulary = llama_cpp.llama_model_get_vocab(model.model)
        tokens = range(tokenizer.size)
        assert tokenizer.end_tokens == {
            each for each in tokens if llama_cpp.llama_vocab_is_eog(vocabulary, each)
        }
        buffer = bytes(1024)
        for token in tokens:
            size = llama_cpp.llama_token_to_piece(vocabulary, token, buffer, len(buffer), 0, False)
            assert tokenizer.piece(token) == buffer[:size], token


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_a_pre_tokenizer(pre, tmp_path):
    """Every pair of bytes merges here, so a cut in the wrong place is likely to change the ids."""
    texts = random_texts(pre, 300)
    keys = byte_level_keys(pre=pre)
    tokens = keys["tokenizer.ggml.tokens"][: 6 + 256]
    letters = tokens[6:]
    encoded = b" ".join(text.encode() for text in texts)
    pairs = sorted({(letters[left], letters[right]) for left, right in pairwise(encoded)})
    random.Random(2).shuffle(pairs)
    # No merge leads to the last two, so only `ignore_merges` finds them.
    tokens += [*map("".join, pairs), "red", "123"]
    types = keys["tokenizer.ggml.token_type"][:6] + [1] * (len(tokens) - 6)
    keys |= {
        "general.architecture": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": np.array(types, np.int32),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in pairs],
    }
    write_gguf(tmp_path / "vocabulary.gguf", keys, [])
    with reference(tmp_path / "vocabulary.gguf") as model:
        assert_same_ids(load(keys), model, texts)
        assert load(keys).encode("", add_bos=True) == model.tokenize(b"", add_bos=True)
