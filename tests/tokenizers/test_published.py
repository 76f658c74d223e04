"""Real vocabularies, against the ids that their publishers' tokenizers give."""

import pytest

from tests.tokenizers.samples import PUBLISHED, data_path, published, published_metadata


@pytest.mark.parametrize("name", [*PUBLISHED, "bert-bge"])
def test_every_vector_matches_and_round_trips(name):
    texts = data_path(f"vocab/ggml-vocab-{name}.gguf.inp").read_bytes().decode()
    lines = data_path(f"vocab/ggml-vocab-{name}.gguf.out").read_text().splitlines()
    tokenizer = published(name)
    for text, line in zip(texts.split("\n__ggml_vocab_test__\n")[:-1], lines, strict=True):
        ids = [int(word) for word in line.split()]
        assert tokenizer.encode(text) == ids, text
        assert name == "bert-bge" or tokenizer.decode(ids) == text


@pytest.mark.parametrize("name", PUBLISHED)
def test_long_runs_and_the_longest_token_round_trip(name):
    tokenizer = published(name)
    texts = published_metadata(name).texts("tokenizer.ggml.tokens")
    longest = tokenizer.decode([texts.index(max(texts, key=len))], special=True)
    for text in (" " * 100, longest, "a" * 50_000):
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_phi3_control_tokens_take_in_the_whitespace_after_them():
    tokenizer = published("phi-3")
    user, end, hello = 32010, 32007, 15043
    assert tokenizer.encode("<|user|>\nHello<|end|>\n", special=True) == [user, hello, end]
    assert end in tokenizer.end_tokens
