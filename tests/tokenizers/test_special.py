"""Tokens with roles, and the infill prompts made of them."""

import pytest

from puna.errors import InputError, UnsupportedError
from puna.tokenizers import SpecialTokens, infill_prompt
from tests.tokenizers.samples import byte_level_keys, load, lossless_schemes, published, wordpiece_keys

INFILL = ["<|endoftext|>", "<s>", "</s>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
REPOSITORY = [*INFILL, "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<|im_end|>", "<|eom_id|>"]


def prompt(keys, *texts, **options):
    tokenizer = load(keys)
    return tokenizer.decode(infill_prompt(tokenizer, *texts, **options), special=True)


def test_roles_are_found_by_text():
    tokenizer = load(byte_level_keys(REPOSITORY))
    infill = {"fim_prefix": 3, "fim_suffix": 4, "fim_middle": 5, "fim_pad": 6, "fim_repo": 7, "fim_sep": 8}
    ends, newline = frozenset({0, 2, 6, 7, 8, 9, 10}), tokenizer.token_id("\n")
    assert tokenizer.special == SpecialTokens(
        bos=1, eos=2, eot=9, eom=10, newline=newline, end=ends, **infill
    )


def test_a_key_outranks_a_text():
    special = load(byte_level_keys(REPOSITORY, eot_token_id=0, prefix_token_id=1, fim_suf_token_id=2)).special
    assert (special.eot, special.fim_prefix, special.fim_suffix) == (0, 1, 2)


def test_berts_roles():
    special = load(wordpiece_keys()).special
    assert (special.pad, special.unk, special.bos, special.sep, special.mask) == (0, 1, 2, 3, 4)
    assert special.eos is special.newline is None


@lossless_schemes
def test_the_newline_is_the_token_that_texts_use(keys):
    tokenizer = load(keys())
    assert tokenizer.special.newline == tokenizer.encode("\n")[-1]


def test_both_orders():
    keys = byte_level_keys(INFILL, add_bos_token=True)
    assert prompt(keys, "a", "z") == "<s><|fim_prefix|>a<|fim_suffix|>z<|fim_middle|>"
    assert prompt(keys, "a", "z", suffix_first=True) == "<s><|fim_suffix|>z<|fim_prefix|>a<|fim_middle|>"


def test_other_files_come_first():
    assert prompt(byte_level_keys(REPOSITORY), "a", "", files={"b.py": "B"}, filename="a.py") == (
        "<|repo_name|>myproject\n<|file_sep|>b.py\nB<|file_sep|>a.py\n<|fim_prefix|>a<|fim_suffix|><|fim_middle|>"
    )
    assert prompt(byte_level_keys(INFILL, add_bos_token=True), "a", "", files=[("b.py", "B")]) == (
        "<s>\n\n--- snippet ---\n\nB<|fim_prefix|>a<|fim_suffix|><|fim_middle|>"
    )


@lossless_schemes
def test_a_users_text_stays_text(keys):
    tokenizer, text = load(keys(REPOSITORY)), "".join(REPOSITORY)
    tokens = infill_prompt(tokenizer, text, text, files={text: text}, filename=text)
    assert [token for token in tokens if token != 1 and token < len(REPOSITORY)] == [7, 8, 8, 3, 4, 5]
    assert tokenizer.decode(tokens).count(text) == 5


def test_starcoder():
    tokenizer = published("starcoder")
    assert tokenizer.decode(infill_prompt(tokenizer, "def f(", "):"), special=True) == (
        "<fim_prefix>def f(<fim_suffix>):<fim_middle>"
    )


def test_a_vocabulary_without_the_tokens_cannot_infill():
    with pytest.raises(UnsupportedError, match="suffix or middle token"):
        prompt(byte_level_keys(INFILL[:4]), "a", "z")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"suffix": None}, "suffix must be text"),
        ({"filename": 1}, "filename must be text"),
        ({"files": "a.py"}, "files must map"),
        ({"files": [("a", "b"), "ab"]}, r"files\[1\]"),
        ({"files": {"a": b"b"}}, r"files\[0\]"),
    ],
)
def test_a_bad_argument_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        prompt(byte_level_keys(INFILL), **{"prefix": "a", "suffix": "z"} | options)
