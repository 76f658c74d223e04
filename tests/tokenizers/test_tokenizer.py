"""Encoding and decoding."""

import random
import unicodedata

import numpy as np
import pytest

from puna.errors import InputError
from puna.tokenizers.composing import composed
from puna.tokenizers.pre_tokenizers import PRE_TOKENIZERS
from tests.tokenizers.samples import (
    CONTROL,
    byte_level_keys,
    load,
    lossless_schemes,
    prefixed,
    random_text,
    sentencepiece_keys,
)

ONE_OF_EACH_FAMILY = {family: name for name, family in PRE_TOKENIZERS.items() if family.byte_level}.values()


def pieces(tokenizer, text, **options):
    return [tokenizer.piece(token, special=True) for token in tokenizer.encode(text, **options)]


@lossless_schemes
@pytest.mark.parametrize("special", [False, True])
def test_any_text_round_trips(keys, special):
    tokenizer, rng = load(keys()), random.Random(1)
    for _ in range(300):
        text = "".join(random_text(rng, 4) + rng.choice([*CONTROL, "<think>", ""]) for _ in range(3))
        assert tokenizer.decode(tokenizer.encode(text, special=special), special=special) == text


@pytest.mark.parametrize("name", ONE_OF_EACH_FAMILY)
def test_each_pre_tokenizer_loses_nothing(name):
    tokenizer, rng = load(byte_level_keys(pre=name)), random.Random(2)
    for text in (*(random_text(rng) for _ in range(50)), " " * 3000 + "中"):
        assert tokenizer.decode(tokenizer.encode(text)) == text


@lossless_schemes
def test_fifty_thousand_equal_letters(keys):
    tokenizer = load(keys())
    assert pieces(tokenizer, "a" * 50_000).count(b"aa") == 25_000


def test_any_bytes_can_be_tokenized():
    rng = random.Random(3)
    for tokenizer in (load(byte_level_keys()), load(sentencepiece_keys(add_space_prefix=False))):
        for data in ("😀".encode()[:2], b"\xed\xa0\x80", *(rng.randbytes(20) for _ in range(100))):
            assert b"".join(pieces(tokenizer, data)) == data


@lossless_schemes
def test_lone_surrogates_become_replacement_characters(keys):
    tokenizer = load(keys())
    assert tokenizer.decode(tokenizer.encode("a\ud83db\udfff\udcff")) == "a\ufffdb\ufffd\ufffd"


@lossless_schemes
def test_control_tokens_are_parsed_and_shown_only_on_request(keys):
    tokenizer = load(keys())
    for token, text in enumerate(CONTROL):
        assert tokenizer.encode(text, special=True) == [token]
        assert token not in tokenizer.encode(text)  # Not even by merging `<s` with `>`.
        assert tokenizer.decode([token]) == ""
        assert tokenizer.decode([token], special=True) == text


@lossless_schemes
def test_user_defined_tokens_are_always_parsed_and_shown(keys):
    tokenizer = load(keys())
    assert tokenizer.encode("<think>") == [5]
    assert tokenizer.piece(5) == b"<think>"


def test_the_longest_added_token_wins():
    tokenizer = load(byte_level_keys(["<a", "<a>", "<a>>", "§"]))
    assert tokenizer.encode("<a>><a><a§<a", special=True) == [2, 1, 0, 3, 0]


@lossless_schemes
@pytest.mark.parametrize("start", ["", "<s>", "<s><s>"])
def test_add_bos_gives_exactly_one(keys, start):
    tokenizer = load(keys(add_bos_token=True))
    assert tokenizer.encode(start + "red", add_bos=True, special=True) == [1, *tokenizer.encode("red")]
    assert tokenizer.encode(start, add_bos=True, special=True) == [1]


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        (byte_level_keys(), []),
        (byte_level_keys(pre="llama-bpe"), [1]),
        (byte_level_keys(pre="llama-bpe", add_bos_token=False), []),
        (sentencepiece_keys(), [1]),
        (sentencepiece_keys(add_bos_token=False), []),
    ],
)
def test_the_file_or_its_family_decides_on_bos(keys, ids):
    assert load(keys).encode("", add_bos=True) == ids


def test_llama3_keeps_a_word_that_is_a_token_whole():
    assert pieces(load(byte_level_keys(pre="llama-bpe", merges=[])), "red") == [b"red"]
    assert pieces(load(byte_level_keys(pre="dbrx", merges=[])), "red") == [b"r", b"e", b"d"]


def test_sentencepiece_tokens_may_span_words():
    tokenizer = load(prefixed(model="llama", tokens=["?", "<s>", "</s>", "▁", "a", "b", "▁b", "a▁b"]))
    assert pieces(tokenizer, "a b b") == [b" ", b"a b", b" b"]


def test_what_a_vocabulary_cannot_spell_is_unknown_or_left_out():
    tokens, types = ["<unk>", "<s>", "</s>", "▁", "a"], [2, 3, 3, 1, 1]
    assert load(prefixed(model="llama", tokens=tokens, token_type=types)).encode("aé") == [3, 4, 0]
    assert load(prefixed(model="gpt2", tokens=tokens, token_type=types, merges=[])).encode("aé") == [4]


@pytest.mark.parametrize("token", [-1, 10**6, 1.0, "1", None])
def test_bad_ids_are_refused(token):
    with pytest.raises(InputError, match="token id"):
        load(byte_level_keys()).decode([7, token])


def test_numpy_ids_decode():
    tokenizer = load(sentencepiece_keys())
    assert tokenizer.decode(np.array(tokenizer.encode("red sky", add_bos=True), np.int32)) == "red sky"


@lossless_schemes
def test_pieces_and_token_id_agree_with_piece(keys):
    tokenizer = load(keys())
    assert tokenizer.pieces() == [tokenizer.piece(token, special=True) for token in range(tokenizer.size)]
    for text in ("<|im_end|>", "<think>", " green", "\n\n"):
        assert tokenizer.pieces()[tokenizer.token_id(text)] == text.encode()
    assert [tokenizer.token_id(text) for text in ("", "green", "Ġred", "▁red", "\ud800")] == [None] * 5
    assert [token for token in range(tokenizer.size) if tokenizer.is_control(token)] == [0, 1, 2, 3, 4]


def test_add_eos_gives_one_only_where_the_model_needs_it():
    assert load(byte_level_keys()).encode("", add_eos=True) == []
    closed = load(byte_level_keys(add_eos_token=True))
    assert closed.encode("", add_eos=True) == closed.encode("</s>", add_eos=True, special=True) == [2]


def test_a_text_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("puna.tokenizers.tokenizer.MOST_CHARACTERS", 5)
    with pytest.raises(InputError, match="this has 6"):
        load(byte_level_keys()).encode("a" * 6)


def test_only_text_can_be_encoded():
    with pytest.raises(InputError, match="not list"):
        load(byte_level_keys()).encode([1, 2])


def test_a_vocabulary_that_asks_for_nfc_gets_it():
    composing, plain = load(byte_level_keys(**{"normalizer.nfc": True})), load(byte_level_keys())
    assert composing.encode("e\u0301") == plain.encode("\u00e9") != plain.encode("e\u0301")


def test_long_runs_of_marks_compose_as_unicode_says():
    rng = random.Random(6)
    for _ in range(100):
        text = "".join(
            rng.choices("e\u00e9\u0301\u0316\u0338\u0344\u0f73\u2260😀", [1, 1, *[50] * 5, 5, 5], k=400)
        )
        assert composed(text) == unicodedata.normalize("NFC", text)
