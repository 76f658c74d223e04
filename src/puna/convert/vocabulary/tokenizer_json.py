"""The vocabulary in a tokenizer.json, and its two kinds of BPE: byte-level, and SentencePiece's restated."""

import logging
import re
from typing import Any

from puna.convert.settings import Settings
from puna.convert.vocabulary.table import Token, TokenTable, token_ids
from puna.convert.vocabulary.unigram import read_unigram
from puna.convert.vocabulary.word_splitting import recognise_pre_tokenizer
from puna.convert.vocabulary.wordpiece import read_wordpiece
from puna.errors import ModelFileError, UnsupportedError
from puna.tokenizers.vocabulary import TokenType

logger = logging.getLogger(__name__)

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_SPACE_TO_BAR = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_PREPEND_BAR = {"type": "Prepend", "prepend": "▁"}
# Gemma's. It finds nothing to split, since spaces are bars by then.
_SPLIT_AT_SPACES = {
    "type": "Split",
    "pattern": {"String": " "},
    "behavior": "MergedWithPrevious",
    "invert": False,
}


def read_tokenizer_json(file: Settings) -> TokenTable:
    model = file.section("model")
    model.allow_only("type", "BPE", "WordPiece", "Unigram")
    normalizers = _steps(file, "normalizer", "normalizers")
    splitters = _steps(file, "pre_tokenizer", "pretokenizers")
    # Older files name no type, so each is known by a key that only it has.
    if "unk_id" in model or model.get("type") == "Unigram":
        table = read_unigram(model, normalizers + splitters)
    elif "max_input_chars_per_word" in model or model.get("type") == "WordPiece":
        table = read_wordpiece(model, normalizers + splitters)
    else:
        table = _bpe(model, normalizers, splitters)
    for added in file.sections("added_tokens"):
        table.add(added.integer("id"), added.text("content"), added.flag("special", False))
    table.before, table.after = _surroundings(_steps(file, "post_processor", "processors"))
    return table


def _bpe(model: Settings, normalizers: list[Settings], splitters: list[Settings]) -> TokenTable:
    model.allow_only("continuing_subword_prefix", "")
    model.allow_only("end_of_word_suffix", "")
    ids = token_ids(model)
    if any(step.text("type") == "ByteLevel" for step in splitters):
        return _byte_level(model, ids, normalizers, splitters)
    if model.flag("byte_fallback", False):
        return _sentencepiece(model, ids, normalizers + splitters)
    raise UnsupportedError("tokenizer.json's BPE is neither byte-level nor SentencePiece's")


def _byte_level(
    model: Settings, ids: dict[str, int], normalizers: list[Settings], splitters: list[Settings]
) -> TokenTable:
    keys: dict[str, Any] = {
        "model": "gpt2",
        "pre": recognise_pre_tokenizer(splitters, model.flag("ignore_merges", False)),
        "merges": [" ".join(pair) for pair in _merges(model)],
    }
    for step in normalizers:
        step.allow_only("type", "NFC", "NFKC")
        if step.text("type") == "NFKC":
            logger.warning("GGUF has NFC but not NFKC, so forms such as full-width letters stay as written")
        keys["normalizer.nfc"] = True
    return TokenTable({id: Token(text, TokenType.NORMAL) for text, id in ids.items()}, keys)


def _sentencepiece(model: Settings, ids: dict[str, int], steps: list[Settings]) -> TokenTable:
    space_prefix, has_bars = False, False
    for step in steps:
        if step.text("type") == "Metaspace" and not step.flag("split", True):
            step.allow_only("replacement", "▁")
            space_prefix |= step.text("prepend_scheme", "always") != "never"
        elif dict(step) == _PREPEND_BAR:
            space_prefix = True
        elif dict(step) == _SPACE_TO_BAR:
            has_bars = True
        elif not (has_bars and dict(step) == _SPLIT_AT_SPACES):
            raise UnsupportedError(f"Puna cannot convert the step {dict(step)!r:.120} of {step.origin}")

    # GGUF keeps no merges for this scheme. The pair whose join scores highest merges first instead.
    merges = _merges(model)
    scores = {left + right: -float(rank) for rank, (left, right) in reversed(list(enumerate(merges)))}
    unknown = model.text("unk_token", None)

    def token(text: str) -> Token:
        if _BYTE_TOKEN.fullmatch(text):
            return Token(text, TokenType.BYTE)
        return Token(text, TokenType.UNKNOWN if text == unknown else TokenType.NORMAL, scores.get(text, -1e9))

    keys: dict[str, Any] = {"model": "llama", "pre": "default", "add_space_prefix": space_prefix}
    if "<|turn>" in ids and not space_prefix:  # Gemma 4 has a scheme of its own, which does keep them.
        keys = {"model": "gemma4", "merges": [" ".join(pair) for pair in merges], "add_space_prefix": False}
    return TokenTable({id: token(text) for text, id in ids.items()}, keys)


def _merges(model: Settings) -> list[list[str]]:
    merges = model.get("merges")
    if isinstance(merges, list):
        pairs = [each.split(" ") if isinstance(each, str) else each for each in merges]
        if all(isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs):
            return pairs
    raise ModelFileError("tokenizer.json's merges must be a list of pairs of tokens")


def _surroundings(processors: list[Settings]) -> tuple[list[str], list[str]]:
    """The tokens that go before and after every text."""
    before: list[str] = []
    after: list[str] = []
    for processor in processors:
        processor.allow_only("type", "ByteLevel", "TemplateProcessing", "BertProcessing", "RobertaProcessing")
        for side, key in [(before, "cls"), (after, "sep")]:  # Those two give each as a text and an id.
            pair = processor.get(key, [])
            side += map(str, pair[:1] if isinstance(pair, list) else [pair])
        side = before
        for item in processor.sections("single"):
            if "Sequence" in item:
                side = after
            else:
                side.append(item.section("SpecialToken").text("id"))
    return before, after


def _steps(file: Settings, stage: str, list_key: str) -> list[Settings]:
    def flattened(step: Settings) -> list[Settings]:
        if step.text("type") != "Sequence":
            return [step]
        return [leaf for inner in step.sections(list_key) for leaf in flattened(inner)]

    return flattened(file.section(stage)) if stage in file else []
