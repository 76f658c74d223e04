"""The tokens that have a role. A file names some by key, and the others are known by their text."""

from collections.abc import Mapping
from dataclasses import dataclass

from puna.errors import ModelFileError
from puna.formats.metadata import Metadata


@dataclass(frozen=True, kw_only=True)
class SpecialTokens:
    """Each is None where the vocabulary has no such token."""

    bos: int | None = None
    eos: int | None = None
    eot: int | None = None  # The end of a turn.
    eom: int | None = None  # The end of a message, after which the model waits for a tool.
    sep: int | None = None
    pad: int | None = None
    mask: int | None = None
    unk: int | None = None
    newline: int | None = None
    fim_prefix: int | None = None
    fim_suffix: int | None = None
    fim_middle: int | None = None
    fim_pad: int | None = None
    fim_repo: int | None = None
    fim_sep: int | None = None
    end: frozenset[int] = frozenset()  # Every token that ends a reply.


# Each role's names in `tokenizer.ggml.NAME_token_id`, misspelling and all.
_KEYS = {
    "bos": "bos cls",
    "eos": "eos",
    "eot": "eot",
    "eom": "eom",
    "sep": "seperator",
    "pad": "padding",
    "mask": "mask",
    "unk": "unknown",
    "fim_prefix": "prefix fim_pre",
    "fim_suffix": "suffix fim_suf",
    "fim_middle": "middle fim_mid",
    "fim_pad": "fim_pad",
    "fim_repo": "fim_rep",
    "fim_sep": "fim_sep",
}
# The first that a vocabulary has takes the role, so a turn's own end comes before a document's.
_TEXTS = {
    "eot": """<|eot_id|> <|im_end|> <|end|> <end_of_turn> <end_of_utterance> <EOT> _<EOT> [EOT]
        <|endoftext|> <|end_of_text|> <｜end▁of▁sentence｜>""",
    "eom": "<|eom_id|>",
    "fim_prefix": """<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> <|code_prefix|>
        <|prefix|> <|plamo:fim_prefix|>""",
    "fim_suffix": """<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> <|code_suffix|>
        <|suffix|> <|plamo:fim_suffix|>""",
    "fim_middle": """<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> <|code_middle|>
        <|middle|> <|plamo:fim_middle|>""",
    "fim_pad": "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",
    "fim_repo": "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>",
    "fim_sep": "<|file_sep|> <|plamo:file_separator|>",
}

# A file names one EOS, yet a model may end its turn, its message or its infill with another token.
_END_ROLES = ("eot", "eom", "fim_pad", "fim_repo", "fim_sep")
END_TEXTS = frozenset({
    *(text for role in _END_ROLES for text in _TEXTS[role].split()),
    "</s>", "<eos>", "[EOS]", "<|ifm|im_end|>", "<|eot|>", "<|return|>", "<|flush|>", "<turn|>", "[e~[",
    "<|call|>", "<|calls|>", "<|tool_response>",
})  # fmt: skip
# These end nothing in a vocabulary that has one of the others. There, `<|end|>` parts the messages of
# one reply, and `</s>` is an HTML tag.
OVERRULED_BY = {
    "<|end|>": ("<|return|>", "<|flush|>"),
    "</s>": ("<start_of_turn>", "<|tool_response>", "<|plamo:eos|>"),
}


def control_by_text(ids: Mapping[str, int]) -> list[int]:
    """Some files mark these as ordinary, which would let a user's text end its own turn."""
    return _present(ids, *END_TEXTS, *" ".join(_TEXTS.values()).split())


def find_special_tokens(
    metadata: Metadata, ids: Mapping[str, int], size: int, defaults: Mapping[str, int | None]
) -> SpecialTokens:
    """`defaults` holds, by role, where a type of vocabulary has its tokens if the file does not say."""
    roles = {role: token for role, token in defaults.items() if token is None or token < size}
    for role, names in _KEYS.items():
        keys = [key for name in names.split() if (key := f"tokenizer.ggml.{name}_token_id") in metadata]
        if keys:
            roles[role] = _named_by(keys[0], metadata, size)
        if roles.get(role) is None and (found := _present(ids, *_TEXTS.get(role, "").split())):
            roles[role] = found[0]
    by_role = [token for role in ("eos", *_END_ROLES) if (token := roles.get(role)) is not None]
    return SpecialTokens(**roles, end=frozenset(by_role + _present(ids, *END_TEXTS)))


def _named_by(key: str, metadata: Metadata, size: int) -> int | None:
    token = metadata.integer(key)
    if token in (-1, 2**32 - 1):  # How older converters wrote "none".
        return None
    if not 0 <= token < size:
        raise ModelFileError(f"{key} is {token}, but the vocabulary has {size} tokens")
    return token


def _present(ids: Mapping[str, int], *texts: str) -> list[int]:
    return [ids[text] for text in texts if text in ids and ids.keys().isdisjoint(OVERRULED_BY.get(text, ()))]
