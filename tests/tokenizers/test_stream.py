"""Streaming a reply's text."""

import random

import pytest

from puna.tokenizers import TextStream
from tests.tokenizers.samples import byte_level_keys, load, lossless_schemes, sentencepiece_keys


def chunks(stream, tokens):
    return [*map(stream.push, tokens), stream.flush()]


def streamed(text, stop):
    tokenizer = load(byte_level_keys())
    stream = TextStream(tokenizer, stop)
    return chunks(stream, tokenizer.encode(text)), stream.stopped


def test_a_character_comes_out_when_it_is_whole():
    assert streamed("😀", []) == (["", "", "", "😀", ""], False)


def test_only_the_chosen_control_tokens_are_written_out():
    tokenizer = load(byte_level_keys())
    tokens = tokenizer.encode("<s><|im_start|>red<|im_end|>", special=True)
    assert "".join(chunks(TextStream(tokenizer, special={3}), tokens)) == "<|im_start|>red"
    assert "".join(chunks(TextStream(tokenizer, ["_end"], special={3, 4}), tokens)) == "<|im_start|>red<|im"


def test_a_reply_may_be_cut_inside_a_character():
    assert streamed(b"red\xf0\x9f", []) == (["red", "", "", "\ufffd"], False)


def test_a_stop_string_may_start_and_end_inside_tokens():
    assert streamed("red green blue sky", ["een bl"]) == (["red", " gr", "", "", ""], True)


def test_the_start_of_a_stop_string_is_delivered_once():
    assert streamed("red green blue", ["blue sky"]) == (["red", " green", " ", "blue"], False)


def test_held_text_is_released_as_soon_as_it_cannot_be_a_stop():
    assert streamed("red blue red", ["blue sky"]) == (["red", " ", "blue red", ""], False)


@lossless_schemes
def test_chunks_add_up_to_the_text_before_the_first_stop(keys):
    tokenizer, rng = load(keys()), random.Random(5)
    alphabet = tokenizer.encode("red aa é😀a<s>", special=True)
    for _ in range(1000):
        tokens = rng.choices(alphabet, k=rng.randint(0, 12))
        whole = b"".join(map(tokenizer.piece, tokens)).decode(errors="replace")
        stops = ["".join(rng.choices("a ré\ufffd", k=rng.randint(1, 3))) for _ in range(rng.randint(0, 3))]
        expected = whole
        for end in range(len(whole) + 1):
            if ended := [len(stop) for stop in stops if whole[:end].endswith(stop)]:
                expected = whole[: end - max(ended)]
                break
        stream = TextStream(tokenizer, stops)
        assert "".join(chunks(stream, tokens)) == expected
        assert stream.stopped == (expected != whole)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (sentencepiece_keys(), "red sky"),
        (sentencepiece_keys(add_space_prefix=False), " red sky"),
        (byte_level_keys(), " red sky"),
    ],
)
def test_only_a_dummy_prefix_is_stripped(keys, expected):
    tokenizer = load(keys)
    by_piece = {tokenizer.piece(token): token for token in range(tokenizer.size)}
    tokens = [3, by_piece[b" red"], by_piece[b" sky"]]
    assert "".join(chunks(TextStream(tokenizer, strip_leading_space=True), tokens)) == expected
    assert "".join(chunks(TextStream(tokenizer), tokens)) == " red sky"
