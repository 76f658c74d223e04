import struct
from base64 import b64encode

import pytest

from puna.convert.settings import Settings
from puna.convert.vocabulary.word_splitting import recognise_pre_tokenizer
from puna.errors import ModelFileError, UnsupportedError
from puna.formats.checkpoints import settings_files
from puna.tokenizers import load_tokenizer
from puna.tokenizers.pre_tokenizers import LLAMA3, PRE_TOKENIZERS, TEKKEN
from tests.convert.checkpoints import BYTE_LEVEL, WIDTH, added, byte_level_tokenizer, dense_tensors, random
from tests.tokenizers.samples import character_map

PIECES = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "ab", "▁a"]
BOS_TEMPLATE = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
}
BARS = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def keys(file):
    return {
        key.removeprefix("tokenizer.").removeprefix("ggml."): value for key, value in file.metadata.items()
    }


def splits(*patterns):
    steps = [{"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated"} for each in patterns]
    return [*steps, BYTE_LEVEL | {"use_regex": False}]


def recognise(steps, ignore_merges=False):
    return recognise_pre_tokenizer([Settings(step, "a step") for step in steps], ignore_merges)


def test_byte_level_tokens_types_and_padding(converted):
    file = converted()
    found = keys(file)
    assert (found["model"], found["pre"], found["merges"]) == ("gpt2", "gpt-2", ["h e", "t he"])
    assert found["tokens"][257:] == [
        "the",
        "<s>",
        "<|im_end|>",
        "<think>",
        "[PAD261]",
        "[PAD262]",
        "[PAD263]",
    ]
    assert list(found["token_type"][257:]) == [1, 3, 3, 4, 5, 5, 5]
    assert (found["bos_token_id"], found["eos_token_id"], found["add_bos_token"]) == (258, 259, False)
    assert load_tokenizer(file.metadata).encode("the<think>", add_bos=True, special=False) == [257, 260]


def test_bos_comes_from_the_post_processor_unless_the_config_says(converted):
    processors = {"type": "Sequence", "processors": [BYTE_LEVEL, BOS_TEMPLATE]}
    files = {"tokenizer.json": byte_level_tokenizer() | {"post_processor": processors}}
    assert keys(converted(files=files))["add_bos_token"] is True
    files["tokenizer_config.json"] = {"bos_token": {"content": "<s>"}, "add_bos_token": False}
    assert keys(converted(files=files))["add_bos_token"] is False


def test_every_end_token_of_the_generation_config_ends_a_reply(converted, caplog):
    file = converted(files={"generation_config.json": {"eos_token_id": [258, 259, 260, 5]}})
    assert load_tokenizer(file.metadata).end_tokens == {258, 259, 260}
    assert "no room" in caplog.text


def test_chat_templates(converted):
    named = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]
    files = {"tokenizer_config.json": {"chat_template": named}}
    found = keys(converted(files=files))
    assert (found["chat_template"], found["chat_template.tool_use"], found["chat_templates"]) == (
        "A",
        "B",
        ["tool_use"],
    )
    assert keys(converted(files=files | {"chat_template.jinja": "\ufeffC"}))["chat_template"] == "C"


def test_each_known_pre_tokenizer_is_told_from_the_others():
    for family in {each for each in PRE_TOKENIZERS.values() if each.byte_level}:
        found = PRE_TOKENIZERS[recognise(splits(*family.patterns), family.ignore_merges)]
        assert (found.patterns, found.ignore_merges) == (family.patterns, family.ignore_merges)


def test_pre_tokenizers_are_recognised_however_they_are_spelled():
    assert recognise([{"type": "Digits", "individual_digits": True}, BYTE_LEVEL]) == "smollm"
    respelled = LLAMA3.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)", "'(?i:[sdmt]|ll|ve|re)")
    assert respelled != LLAMA3 and recognise(splits(respelled), ignore_merges=True) == "llama3"
    kept = {"type": "Split", "pattern": {"Regex": TEKKEN}, "behavior": "Removed", "invert": True}
    assert recognise([kept, *splits()], ignore_merges=True) == "tekken"


@pytest.mark.parametrize(
    "steps",
    [
        splits(LLAMA3.replace("{1,3}", "{1,2}")),
        splits("("),
        [BYTE_LEVEL | {"add_prefix_space": True}],
        [{"type": "Whitespace"}, BYTE_LEVEL],
    ],
)
def test_an_unknown_pre_tokenizer_is_refused(steps):
    with pytest.raises(UnsupportedError):
        recognise(steps)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, BARS]}},
            "▁ ab ▁a",
        ),
        ({"pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "first", "split": False}}, "▁ ab ▁a"),
        ({"normalizer": BARS}, "ab ▁a"),
    ],
)
def test_sentencepiece_from_tokenizer_json(converted, steps, expected):
    model = {"type": "BPE", "byte_fallback": True, "unk_token": "<unk>", "merges": ["a b", "▁ a"]}
    tokenizer = {
        "model": model | {"vocab": {text: id for id, text in enumerate(PIECES)}},
        "added_tokens": [added(id, PIECES[id]) for id in range(3)],
        "post_processor": BOS_TEMPLATE,
    }
    file = converted(files={"tokenizer.json": tokenizer | steps})
    assert list(keys(file)["token_type"][[0, 1, 3, -1]]) == [2, 3, 6, 1]
    tokens = load_tokenizer(file.metadata).encode("ab a\n", add_bos=True, special=False)
    assert [PIECES[id] for id in tokens] == ["<s>", *expected.split(), "<0x0A>"]


def tokenizer_model(algorithm=2):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    types = [2, 3, 3] + [6] * 256 + [1] * 5
    pieces = [
        field(1, text.encode()) + b"\x15" + struct.pack("<f", id) + bytes([0x18, types[id]])
        for id, text in enumerate(PIECES)
    ]
    return (
        b"".join(field(1, each) for each in pieces) + field(2, bytes([0x18, algorithm])) + field(3, b"\x20\0")
    )


def test_sentencepiece_from_tokenizer_model(converted):
    file = converted(files={"tokenizer.json": None, "tokenizer.model": tokenizer_model()})
    tokens = load_tokenizer(file.metadata).encode("ab", add_bos=True, special=False)
    assert [PIECES[id] for id in tokens] == ["<s>", "▁a", "b"]
    with pytest.raises(UnsupportedError, match="kind of SentencePiece"):
        converted(files={"tokenizer.json": None, "tokenizer.model": tokenizer_model(algorithm=3)})
    for damaged in [tokenizer_model()[:-3], b"version https://git-lfs", b""]:
        with pytest.raises(ModelFileError, match="damaged"):
            converted(files={"tokenizer.json": None, "tokenizer.model": damaged})


def test_unigram_from_tokenizer_model(converted):
    file = converted(files={"tokenizer.json": None, "tokenizer.model": tokenizer_model(algorithm=1)})
    assert keys(file)["model"] == "t5"
    assert [PIECES[id] for id in load_tokenizer(file.metadata).encode("a")] == ["▁", "a"]


def test_unigram_from_tokenizer_json(converted):
    rules = {
        "type": "Precompiled",
        "precompiled_charsmap": b64encode(bytes(character_map({"A": "a"}))).decode(),
    }
    tokenizer = {
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [["?", 0], ["▁", -2], ["a", -2], ["▁a", -3.5]]},
        "normalizer": rules,
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace"}],
        },
    }
    assert load_tokenizer(converted(files={"tokenizer.json": tokenizer}).metadata).encode("A  azz ") == [
        3,
        3,
        0,
    ]
    with pytest.raises(UnsupportedError, match="Lowercase"):
        converted(files={"tokenizer.json": tokenizer | {"normalizer": {"type": "Lowercase"}}})
    with pytest.raises(ModelFileError, match="with its score"):
        converted(files={"tokenizer.json": tokenizer | {"model": {"type": "Unigram", "vocab": ["a"]}}})


def test_wordpiece_from_tokenizer_json(converted):
    texts = ["[UNK]", "[CLS]", "[SEP]", "Un", "##able"]
    around = [{"SpecialToken": {"id": "[CLS]"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "[SEP]"}}]
    tokenizer = {
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "vocab": {text: id for id, text in enumerate(texts)},
        },
        "added_tokens": [added(id, texts[id]) for id in range(3)],
        "normalizer": {"type": "BertNormalizer", "lowercase": False},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "TemplateProcessing", "single": around},
    }
    loaded = load_tokenizer(converted(files={"tokenizer.json": tokenizer}).metadata)
    assert loaded.encode("Unable unable", add_bos=True, add_eos=True) == [1, 3, 4, 0, 2]
    with pytest.raises(UnsupportedError, match="BERT's own steps"):
        converted(files={"tokenizer.json": tokenizer | {"normalizer": None}})


def test_a_checkpoint_may_have_no_tokenizer_but_not_half_of_one(converted):
    file = converted(files={"tokenizer.json": None, "tokenizer_config.json": None})
    assert load_tokenizer(file.metadata) is None
    with pytest.raises(UnsupportedError, match="no tokenizer"):
        converted(files={"tokenizer.json": None})


def test_what_gguf_cannot_state_is_refused(converted):
    with pytest.raises(UnsupportedError, match="Lowercase"):
        converted(files={"tokenizer.json": byte_level_tokenizer() | {"normalizer": {"type": "Lowercase"}}})
    with pytest.raises(ModelFileError, match="only 100 tokens"):
        converted(config={"vocab_size": 100})


def test_several_opening_tokens_are_left_to_the_chat_template(converted, caplog):
    opening = BOS_TEMPLATE | {"single": [{"SpecialToken": {"id": "<|im_end|>"}}, *BOS_TEMPLATE["single"]]}
    file = converted(files={"tokenizer.json": byte_level_tokenizer() | {"post_processor": opening}})
    assert keys(file)["add_bos_token"] is False
    assert "raw prompt must spell them" in caplog.text


def test_t5_with_only_its_sentencepiece_model(converted):
    files = {
        "tokenizer.json": None,
        "spiece.model": tokenizer_model(algorithm=1),
        "tokenizer_config.json": {"extra_ids": 2},
    }
    tensors = dense_tensors() | {
        name: random(267, WIDTH) for name in ("model.embed_tokens.weight", "lm_head.weight")
    }
    file = converted(tensors, config={"vocab_size": 267}, files=files)
    assert keys(file)["tokens"][263:] == ["▁a", "<extra_id_1>", "<extra_id_0>", "[PAD266]"]
    assert settings_files({"spiece.model"}.__contains__) == ["spiece.model"]


def test_nfkc_becomes_nfc_with_a_warning(converted, caplog):
    file = converted(files={"tokenizer.json": byte_level_tokenizer() | {"normalizer": {"type": "NFKC"}}})
    assert keys(file)["normalizer.nfc"] is True
    assert "not NFKC" in caplog.text
