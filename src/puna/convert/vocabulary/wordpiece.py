"""The WordPiece vocabulary in a tokenizer.json."""

from puna.convert.settings import Settings
from puna.convert.vocabulary.table import Token, TokenTable, token_ids
from puna.errors import ModelFileError, UnsupportedError
from puna.tokenizers.scheme import SPACE
from puna.tokenizers.vocabulary import TokenType
from puna.tokenizers.wordpiece import LONGEST_WORD


def read_wordpiece(model: Settings, steps: list[Settings]) -> TokenTable:
    if (kinds := [step.text("type") for step in steps]) != ["BertNormalizer", "BertPreTokenizer"]:
        raise UnsupportedError(f"Puna converts WordPiece only with BERT's own steps, not {kinds!r:.120}")
    model.allow_only("continuing_subword_prefix", "##")
    model.allow_only("max_input_chars_per_word", LONGEST_WORD)
    normalizer = steps[0]
    normalizer.allow_only("clean_text", True)
    normalizer.allow_only("handle_chinese_chars", True)

    ids, unknown = token_ids(model), model.text("unk_token")
    if unknown not in ids:
        raise ModelFileError(f"tokenizer.json's vocab lacks its unknown token {unknown!r:.40}")
    tokens = {
        id: Token(text[2:] if text.startswith("##") else SPACE + text, TokenType.NORMAL)
        for text, id in ids.items()
    }
    tokens[ids[unknown]] = Token(unknown, TokenType.UNKNOWN)
    lowercase = normalizer.flag("lowercase", True)
    keys = {
        "model": "bert",
        "normalizer.lowercase": lowercase,
        "normalizer.strip_accents": normalizer.flag("strip_accents", lowercase),
    }
    named = {"bos": "[CLS]", "seperator": "[SEP]", "padding": "[PAD]", "mask": "[MASK]", "unknown": unknown}
    return TokenTable(tokens, keys, roles={role: ids[text] for role, text in named.items() if text in ids})
