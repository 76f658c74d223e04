"""Tokenizers against llama.cpp on the same files, and against their publishers' own."""

import random
import unicodedata
from contextlib import closing, contextmanager
from itertools import pairwise

import llama_cpp
import numpy as np
import pytest
import regex
import sentencepiece
import tokenizers
from huggingface_hub import hf_hub_download
from tokenizers import pre_tokenizers

from puna.formats.writer import write_gguf
from puna.tokenizers.byte_level import LETTERS
from puna.tokenizers.pre_tokenizers import PRE_TOKENIZERS
from puna.tokenizers.scheme import BYTE_TOKENS
from tests.tokenizers.large import converted, large_plamo, large_rwkv
from tests.tokenizers.samples import (
    PUBLISHED,
    data_path,
    load,
    prefixed,
    published,
    published_metadata,
    random_text,
    random_unicode,
)

T5 = "google/flan-t5-small"
KIMI_PATTERN = "|".join([
    r"[\p{Han}]+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
])  # fmt: skip
CASED = "tekken pixtral gpt-4o llama4 minimax-m2 kanana2 granite-embed-multi-97m"
# What is taken out of a text that llama.cpp sees, since there it departs from the publisher.
DEPARTURES = {
    CASED: r"(?![a-zA-Z])[\p{Lu}\p{Lt}\p{Ll}]",
    "kimi-k2": r"[\p{Lu}\p{Lt}\p{M}]|(?![\u4e00-\u9fff])\p{Han}",
    "youtu": r"[\p{Lu}\p{Lt}\p{M}]",
    "deepseek-llm deepseek-coder": r"(?![\0-\x7f])\s",
    "bert-bge": r"[\p{Mc}\p{Me}\p{Hangul}\v\f\x85]",
    "rwkv plamo": r"</?s>|^\ufeff",
}
ROLES = {"fim_prefix": "fim_pre", "fim_suffix": "fim_suf", "fim_middle": "fim_mid", "fim_repo": "fim_rep"}
ROLES |= {role: role for role in ("bos", "eos", "eot", "sep", "pad", "mask", "fim_pad", "fim_sep")}


@contextmanager
def reference(path, keys=None):
    if keys:
        write_gguf(path, {"general.architecture": "llama", **keys}, [])
    with closing(llama_cpp.Llama(str(path), vocab_only=True, verbose=False)) as model:
        yield model


def random_texts(count, name=""):
    rng = random.Random(1)
    texts = [make(rng) for _ in range(count // 2) for make in (random_text, random_unicode)]
    for names, pattern in DEPARTURES.items():
        if name in names.split():
            texts = [regex.sub(pattern, "", text) for text in texts]
    return texts


def assert_same_ids(tokenizer, model, texts, special=False):
    for text in texts:
        expected = model.tokenize(text.encode(), add_bos=False, special=special)
        assert tokenizer.encode(text, special=special) == expected, ascii(text)


def assert_same_tokens(tokenizer, model):
    vocabulary, tokens = llama_cpp.llama_model_get_vocab(model.model), range(tokenizer.size)
    assert tokenizer.encode("a", add_bos=True, add_eos=True) == model.tokenize(b"a", add_bos=True)
    assert tokenizer.end_tokens == {each for each in tokens if llama_cpp.llama_vocab_is_eog(vocabulary, each)}
    for role, name in ROLES.items():
        theirs = getattr(llama_cpp, f"llama_vocab_{name}")(vocabulary)
        if role == "eot" and theirs >= 0:  # Among several, llama.cpp takes whichever it meets first.
            assert {tokenizer.special.eot, theirs} <= tokenizer.end_tokens
        else:
            assert getattr(tokenizer.special, role) == (None if theirs < 0 else theirs), role
    buffer = bytes(1024)
    for token, piece in enumerate(tokenizer.pieces()):
        size = llama_cpp.llama_token_to_piece(vocabulary, token, buffer, len(buffer), 0, True)
        assert piece == buffer[:size], token


@pytest.mark.parametrize("name", [*PUBLISHED, "bert-bge"])
def test_a_published_vocabulary(name):
    tokenizer, rng = published(name), random.Random(0)
    texts = published_metadata(name).texts("tokenizer.ggml.tokens")
    with reference(data_path(f"vocab/ggml-vocab-{name}.gguf")) as model:
        assert_same_ids(tokenizer, model, random_texts(1000, name))
        edges = texts[:3] + texts[-64:]
        mixed = [rng.choice(edges) + text + rng.choice(edges) for text in random_texts(300, name)]
        assert_same_ids(tokenizer, model, mixed, special=True)
        assert_same_tokens(tokenizer, model)


@pytest.mark.parametrize("name", ["rwkv", "plamo", "t5"])
def test_another_type(name, tmp_path):
    keys = {"rwkv": large_rwkv, "plamo": large_plamo, "t5": lambda: converted(T5)}[name]()
    tokenizer, texts = load(keys), random_texts(2000, name)
    with reference(tmp_path / "vocabulary.gguf", keys) as model:
        assert_same_ids(tokenizer, model, [*texts, ".".join(texts), "a" * 1001, " " * 1001])
        assert_same_tokens(tokenizer, model)


def telling_keys(pre, texts):
    """Every pair of neighbours merges here, so a cut in the wrong place is likely to change the ids."""
    if PRE_TOKENIZERS[pre].byte_level:
        alphabet, letters = LETTERS, "".join(texts).encode().decode("latin-1").translate(LETTERS)
    else:
        letters = "".join(texts).replace(" ", "▁")
        alphabet = [*BYTE_TOKENS, *sorted(set(letters[: len(letters) // 2]))]
    pairs = sorted(set(pairwise(letters)))
    random.Random(2).shuffle(pairs)
    # No merge leads to the last two, so only `ignore_merges` finds them.
    tokens = ["<s>", "</s>", *alphabet, *map("".join, pairs), "red", "123"]
    types = np.array([3, 3] + [1] * (len(tokens) - 2), np.int32)
    merges = [" ".join(pair) for pair in pairs]
    return prefixed(
        model="gpt2", pre=pre, tokens=tokens, token_type=types, merges=merges, bos_token_id=0, eos_token_id=1
    )


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_a_pre_tokenizer(pre, tmp_path):
    texts = random_texts(400, pre)
    keys = telling_keys(pre, texts)
    tokenizer = load(keys)
    with reference(tmp_path / "vocabulary.gguf", keys) as model:
        assert_same_ids(tokenizer, model, texts)
        assert tokenizer.encode("", add_bos=True) == model.tokenize(b"", add_bos=True)


@pytest.mark.parametrize("pre", ["kimi-k2", "tekken", "gpt-4o", "youtu", "deepseek-llm", "deepseek-coder"])
def test_where_llama_cpp_departs_the_publishers_library_agrees(pre):
    texts = random_texts(2000)
    keys, family = telling_keys(pre, texts), PRE_TOKENIZERS[pre]
    ids = {text: id for id, text in enumerate(keys["tokenizer.ggml.tokens"])}
    merges = [tuple(pair.split(" ")) for pair in keys["tokenizer.ggml.merges"]]
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, ignore_merges=family.ignore_merges))
    # That library's engine writes code points and the text's end otherwise.
    patterns = [KIMI_PATTERN] if pre == "kimi-k2" else family.patterns
    patterns = [
        regex.sub(r"\\(?:U|x)([0-9a-f]{8}|..)", r"\\x{\1}", each.replace(r"\Z", r"\z")) for each in patterns
    ]
    steps = [pre_tokenizers.Split(tokenizers.Regex(each), "isolated") for each in patterns]
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    theirs.pre_tokenizer = pre_tokenizers.Sequence([*steps, letters])
    ours = load(keys)
    for text in texts:
        assert ours.encode(text) == theirs.encode(text).ids, ascii(text)


@pytest.mark.parametrize(
    "repository",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-multilingual-cased",
        "openai-community/gpt2",
    ],
)
def test_a_publishers_tokenizer(repository):
    theirs = tokenizers.Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    theirs.no_padding()
    theirs.no_truncation()
    ours = load(converted(repository))
    for text in [*random_texts(3000), "a" * 100, "a" * 101, "Crème BRÛLÉE [MASK] ΟΔΟΣ İ 한국어"]:
        assert ours.encode(text, add_bos=True, add_eos=True, special=True) == theirs.encode(text).ids, ascii(
            text
        )


@pytest.mark.parametrize("files", [(), ("spiece.model", "tokenizer.model")], ids=["json", "model"])
def test_unigram_against_sentencepiece(files):
    theirs = sentencepiece.SentencePieceProcessor(hf_hub_download(T5, "spiece.model"))
    ours, texts = load(converted(T5, *files)), random_texts(3000)
    for text in [*texts, *(unicodedata.normalize("NFD", text) for text in texts), "\ufdfa" * 50]:
        assert ours.encode(text, add_eos=True) == theirs.encode(text, add_eos=True), ascii(text)
