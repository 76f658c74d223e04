"""Text to tokens and back, and the facts about tokens. Each call takes a vocabulary or its model."""

from collections.abc import Callable
from ctypes import c_char
from typing import Any

from puna.llama_cpp._calls import constants
from puna.llama_cpp._calls.calling import call
from puna.llama_cpp._calls.handles import ModelHandle
from puna.llama_cpp._calls.pointers import view, write
from puna.llama_cpp._calls.structures import llama_token

_TYPES = {"llama": 1, "gpt2": 2, "gemma4": 2, "bert": 3, "t5": 4, "rwkv": 5, "plamo2": 6}
_ATTRIBUTES = {
    getattr(constants, f"LLAMA_TOKEN_TYPE_{name}"): getattr(constants, f"LLAMA_TOKEN_ATTR_{name}")
    for name in ("NORMAL", "UNKNOWN", "CONTROL", "USER_DEFINED", "UNUSED", "BYTE")
}


@call
def llama_tokenize(
    model: ModelHandle, text: Any, text_len: int, tokens: Any, n_max_tokens: int, add_bos: bool,
    special: bool = False,
) -> int:  # fmt: skip
    """The count of tokens, which is negated if they do not fit. `add_bos` adds a needed EOS too."""
    data = view(text, c_char, text_len, "text").tobytes()
    ids = model.tokenizer.encode(data, add_bos=add_bos, add_eos=add_bos, special=special)
    if len(ids) > n_max_tokens:
        return -len(ids)
    view(tokens, llama_token, len(ids), "tokens")[:] = ids
    return len(ids)


@call
def llama_token_to_piece(
    model: ModelHandle, token: int, buf: Any, length: int, lstrip: int = 0, special: bool = False
) -> int:
    """`lstrip` is the most leading spaces to drop."""
    piece, lstrip = model.tokenizer.piece(token, special=special), max(lstrip, 0)
    return _deliver(piece[:lstrip].lstrip(b" ") + piece[lstrip:], buf, length)


@call
def llama_detokenize(
    model: ModelHandle, tokens: Any, n_tokens: int, text: Any, text_len_max: int, remove_special: bool,
    unparse_special: bool,
) -> int:  # fmt: skip
    tokenizer, ids = model.tokenizer, view(tokens, llama_token, n_tokens, "tokens").tolist()
    pieces = [tokenizer.piece(token, special=unparse_special) for token in ids]
    if remove_special and ids[-1:] == [tokenizer.closing]:
        pieces[-1] = b""
    if remove_special and tokenizer.needs_bos and ids[:1] == [tokenizer.bos]:
        pieces[0] = b""
    if pieces and tokenizer.adds_space:  # After BOS the space stays, as in llama.cpp.
        pieces[0] = pieces[0].removeprefix(b" ")
    return _deliver(b"".join(pieces), text, text_len_max)


def _deliver(data: bytes, buf: Any, room: int) -> int:
    if len(data) > room:
        return -len(data)
    write(buf, data, "the buffer")
    return len(data)


@call
def llama_vocab_n_tokens(model: ModelHandle) -> int:
    return model.prompts.vocabulary_size


@call
def llama_vocab_type(model: ModelHandle) -> int:
    return _TYPES.get(model.metadata.text("tokenizer.ggml.model", ""), constants.LLAMA_VOCAB_TYPE_NONE)


@call
def llama_vocab_get_add_bos(model: ModelHandle) -> bool:
    return model.tokenizer.needs_bos


@call
def llama_vocab_get_add_eos(model: ModelHandle) -> bool:
    return model.tokenizer.closing is not None and model.tokenizer.closing == model.tokenizer.eos


def _of_token(read: Callable[[ModelHandle, int], Any]) -> Callable[..., Any]:
    @call
    def fact(model: ModelHandle, token: int) -> Any:
        return read(model, *model.prompts.encode([token]))

    return fact


def _role(*names: str) -> Callable[..., int]:
    """The first of these special tokens that the vocabulary has."""

    @call
    def token(model: ModelHandle) -> int:
        found = (getattr(model.tokenizer.special, name) for name in names)
        return next((each for each in found if each is not None), constants.LLAMA_TOKEN_NULL)

    return token


@call
def llama_vocab_is_eog(model: ModelHandle, token: int) -> bool:
    return token in model.tokenizer.end_tokens


llama_vocab_get_text = llama_token_get_text = _of_token(
    lambda model, token: model.vocabulary.texts[token].encode(errors="surrogateescape")
)
llama_vocab_get_score = llama_token_get_score = _of_token(lambda model, token: float(model.scores[token]))
llama_token_get_type = _of_token(lambda model, token: int(model.vocabulary.types[token]))
llama_vocab_get_attr = llama_token_get_attr = _of_token(
    lambda model, token: _ATTRIBUTES.get(model.vocabulary.types[token], constants.LLAMA_TOKEN_ATTR_UNDEFINED)
)
llama_vocab_is_control = llama_token_is_control = _of_token(
    lambda model, token: int(model.vocabulary.types[token]) == constants.LLAMA_TOKEN_TYPE_CONTROL
)
llama_n_vocab, llama_token_is_eog = llama_vocab_n_tokens, llama_vocab_is_eog
llama_add_bos_token, llama_add_eos_token = llama_vocab_get_add_bos, llama_vocab_get_add_eos

llama_vocab_bos = llama_token_bos = llama_vocab_cls = llama_token_cls = _role("bos")
llama_vocab_eos = llama_token_eos = _role("eos")
llama_vocab_eot = llama_token_eot = _role("eot")
llama_vocab_sep = llama_token_sep = _role("sep")
llama_vocab_nl = llama_token_nl = _role("newline", "pad")
llama_vocab_pad = llama_token_pad = _role("pad")
llama_vocab_mask = _role("mask")
llama_vocab_fim_pre = llama_token_fim_pre = llama_token_prefix = _role("fim_prefix")
llama_vocab_fim_suf = llama_token_fim_suf = llama_token_suffix = _role("fim_suffix")
llama_vocab_fim_mid = llama_token_fim_mid = llama_token_middle = _role("fim_middle")
llama_vocab_fim_pad = llama_token_fim_pad = _role("fim_pad")
llama_vocab_fim_rep = llama_token_fim_rep = _role("fim_repo")
llama_vocab_fim_sep = llama_token_fim_sep = _role("fim_sep")
