"""Reading a vocabulary from metadata, sound or not."""

import math
import random

import pytest

from puna.errors import ModelFileError, UnsupportedError
from puna.formats.metadata import Metadata
from puna.tokenizers import load_tokenizer
from puna.tokenizers.merging import SYMBOLS_BEFORE_KERNEL
from tests.tokenizers.samples import (
    LOSSLESS,
    byte_level_keys,
    load,
    lossless_schemes,
    prefixed,
    random_text,
    sentencepiece_keys,
    unigram_keys,
    wordpiece_keys,
)


@pytest.mark.parametrize("keys", [{}, prefixed(model="none"), prefixed(model="no_vocab")])
def test_a_file_may_have_no_vocabulary(keys):
    assert load_tokenizer(Metadata(keys)) is None


@pytest.mark.parametrize(
    ("keys", "error", "cause"),
    [
        (byte_level_keys(model="morse"), UnsupportedError, "vocabulary type 'morse'"),
        (byte_level_keys(pre="novel"), UnsupportedError, "pre-tokenizer 'novel'"),
        (byte_level_keys(model=None), ModelFileError, "tokenizer.ggml.model"),
        (byte_level_keys(tokens=None), ModelFileError, "tokenizer.ggml.tokens"),
        (byte_level_keys(tokens=[]), ModelFileError, "no tokens"),
        (byte_level_keys(token_type=[1, 1]), ModelFileError, "but 2 token types"),
        (byte_level_keys(merges=None), ModelFileError, "no merges"),
        (byte_level_keys(merges=["r e", "red"]), ModelFileError, "merge 'red'"),
        (byte_level_keys(eos_token_id=9999), ModelFileError, "eos_token_id is 9999"),
        (byte_level_keys(bos_token_id=None, add_bos_token=True), ModelFileError, "BOS"),
        (sentencepiece_keys(scores=[0.0]), ModelFileError, "but 1 scores"),
        (wordpiece_keys(unknown_token_id=None), ModelFileError, "no unknown token"),
        (unigram_keys(precompiled_charsmap=[8, 0, 0, 0, 1, 0]), ModelFileError, "normalization map"),
    ],
)
def test_a_fault_is_named(keys, error, cause):
    with pytest.raises(error, match=cause):
        load(keys)


def end_texts(tokenizer):
    return {tokenizer.decode([token], special=True) for token in tokenizer.end_tokens}


def test_every_kind_of_end_token_ends_a_reply():
    control = ["<a>", "<s>", "<b>", "<c>", "<d>", "<|eot_id|>"]
    tokenizer = load(byte_level_keys(control, eot_token_id=3, eom_token_id=4))
    assert end_texts(tokenizer) == {"<b>", "<c>", "<d>", "<|eot_id|>"}


@lossless_schemes
def test_an_end_token_marked_ordinary_is_still_a_control_token(keys):
    tokenizer = load(keys(token_type=None))
    assert end_texts(tokenizer) == {"</s>", "<|im_end|>"}
    assert tokenizer.encode("<|im_end|>", special=True) == [4]
    assert not tokenizer.end_tokens & set(tokenizer.encode("</s><|im_end|>"))


def test_harmony_goes_on_after_its_end_token():
    tokenizer = load(byte_level_keys(["<|end|>", "<s>", "<|return|>", "<|call|>"]))
    assert end_texts(tokenizer) == {"<|return|>", "<|call|>"}


def damaged(value, rng):
    if isinstance(value, list) and value and rng.random() < 0.8:
        odd = ["", " ", "a  b", "\udcff", "<0xZZ>", "▁", "]\\^", "\n", value[0]]
        numbers = [*range(-1, 8), *([math.inf, -math.inf] if isinstance(value[0], float) else [])]
        copy = value.copy()
        for _ in range(rng.randint(1, 200)):
            copy[rng.randrange(len(copy))] = (
                rng.choice(odd) if isinstance(value[0], str) else rng.choice(numbers)
            )
        return copy[: rng.choice([None, None, None, 1, -1])]
    return rng.choice([0, 7, -1, -5, 2**32 - 1, 2**63, 0.5, True, False, "", "a\nb", [], [1], ["a"], [[1]]])


@pytest.mark.parametrize("keys", [*LOSSLESS, wordpiece_keys])
def test_damaged_metadata_works_or_gives_one_line(keys):
    rng = random.Random(4)
    optional = prefixed(add_bos_token=True, add_space_prefix=True, eot_token_id=4) | {"general.name": "Phi-3"}
    worked = 0
    for _ in range(250):
        values = keys() | optional
        for key in rng.sample(sorted(values), 2):
            values[key] = damaged(values[key], rng)
            if rng.random() < 0.3 and key != "tokenizer.ggml.model":
                del values[key]
        try:
            tokenizer = load(values)
        except (ModelFileError, UnsupportedError) as error:
            assert "\n" not in str(error)
            continue
        text = random_text(rng) + "<s> red"
        ids = tokenizer.encode(text, add_bos=True, add_eos=True, special=True)
        tokenizer.encode("a" * SYMBOLS_BEFORE_KERNEL)
        assert tokenizer.encode(text, add_bos=True, add_eos=True, special=True) == ids
        assert all(0 <= token < tokenizer.size for token in (*ids, *tokenizer.end_tokens))
        assert tokenizer.decode(range(tokenizer.size), special=True).encode()
        worked += 1
    assert worked > 20
