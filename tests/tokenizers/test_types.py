"""What is particular to one type of vocabulary."""

import pytest

from tests.tokenizers.samples import (
    byte_level_keys,
    character_map,
    gemma_keys,
    load,
    plamo_keys,
    prefixed,
    published_metadata,
    wordpiece_keys,
)


def texts(keys, text, **options):
    return [keys["tokenizer.ggml.tokens"][token] for token in load(keys).encode(text, **options)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Unable,CAFÉ", "▁un able ▁, ▁cafe"),
        ("cafe\u0301\u00a0un\u200dab\0a", "▁cafe ▁un ab a"),
        ("a中a", "▁a ▁中 ▁a"),
        ("a unabx a", "▁a [UNK] ▁a"),
        ("a" * 100, "▁a" + " a" * 99),
        ("a" * 101, "[UNK]"),
        (" \n", ""),
    ],
)
def test_wordpiece(text, expected):
    assert texts(wordpiece_keys(), text) == expected.split()


def test_cased_wordpiece_keeps_accents():
    assert texts(wordpiece_keys(**{"normalizer.lowercase": False}), "Café") == ["▁Café"]


def test_wordpiece_is_surrounded_by_cls_and_sep():
    keys = wordpiece_keys(add_bos_token=False)
    assert texts(keys, "a", add_bos=True, add_eos=True) == ["[CLS]", "▁a", "[SEP]"]
    assert load(keys).decode(load(keys).encode("Unable  cafe", add_bos=True)) == "unable cafe"


@pytest.mark.parametrize(
    ("squeezes", "text", "expected"),
    [
        (True, "\tＡ  a ", "▁a ▁a </s>"),
        (False, "a  a", "▁a ▁ ▁a </s>"),
        (True, "xyaz", "▁ <unk> a <unk> </s>"),
        (True, b"a\xf0\x9f", "▁a <unk> </s>"),
        (True, " \t", "</s>"),
    ],
)
def test_unigram_normalizes_and_joins_unknown_characters(squeezes, text, expected):
    keys = prefixed(
        model="t5",
        tokens=["<pad>", "</s>", "<unk>", "▁", "a", "▁a"],
        token_type=[3, 3, 2, 1, 1, 1],
        scores=[0.0, 0, 0, -2, -2, -3],
        add_space_prefix=True,
        remove_extra_whitespaces=squeezes,
        precompiled_charsmap=character_map({"Ａ": "a", "\t": " "}),
    )
    assert texts(keys, text, add_eos=True) == expected.split()


def test_plamo_keeps_a_leading_byte_order_mark():
    assert texts(plamo_keys(), "\ufeffred") == ["<0xEF>", "<0xBB>", "<0xBF>", "red"]


def test_gemma_gets_its_bos_whatever_the_file_says():
    assert texts(gemma_keys(add_bos_token=False), "red sky", add_bos=True) == ["<s>", "red", "▁sky"]


@pytest.mark.parametrize(("pre", "first"), [("kimi-k2", " i"), ("gpt-2", " iPhone")])
def test_kimi_cuts_where_case_changes(pre, first):
    tokenizer = load({**published_metadata("gpt-2"), "tokenizer.ggml.pre": pre})
    assert tokenizer.decode(tokenizer.encode(" iPhone")[:1]) == first


def test_kimi_needs_no_merges():
    assert texts(byte_level_keys(pre="kimi-k2", merges=None), "red sky") == ["red", "Ġsky"]
