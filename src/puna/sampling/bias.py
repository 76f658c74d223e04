"""Logit bias, and the ban on end tokens."""

import math
from array import array

from puna.errors import InputError
from puna.kernels.sampling import penalties
from puna.kernels.sampling.program import Step
from puna.options.sampling import SamplingOptions
from puna.options.sampling_lists import bias_pairs
from puna.tokenizers import Tokenizer


def biases_of(options: SamplingOptions, vocabulary: int, tokenizer: Tokenizer | None) -> dict[int, float]:
    """What to add to each token's logit. A token that is named twice gets the sum, and a ban wins."""
    biases: dict[int, float] = {}
    for named, amount in bias_pairs(options.logit_bias):
        for token in _tokens_of(named, vocabulary, tokenizer):
            before = biases.get(token, 0)
            biases[token] = -math.inf if -math.inf in (before, amount) else before + amount
    if options.ignore_eos and tokenizer:
        biases |= dict.fromkeys(tokenizer.end_tokens, -math.inf)
    if sum(amount == -math.inf for amount in biases.values()) == vocabulary:
        raise InputError("logit_bias bans every token")
    return biases


def bias_steps(biases: dict[int, float]) -> list[Step]:
    return [penalties.bias(len(biases), array("i", biases), array("f", biases.values()))] if biases else []


def _tokens_of(named: int | str, vocabulary: int, tokenizer: Tokenizer | None) -> list[int]:
    if isinstance(named, int):
        if not 0 <= named < vocabulary:
            raise InputError(f"logit_bias names token {named}, but ids run from 0 to {vocabulary - 1}")
        return [named]
    if tokenizer is None:
        raise InputError("logit_bias names a text, but the model has no vocabulary")
    return _tokens_in(named, tokenizer)


def _tokens_in(text: str, tokenizer: Tokenizer) -> list[int]:
    """SentencePiece puts a space before a text. As a token of its own, it counts only if the text has it."""
    if not tokenizer.adds_space:
        return tokenizer.encode(text, special=True)
    tokens, space = tokenizer.encode(text.removeprefix(" "), special=True), tokenizer.token_id(" ")
    if text == " " and space is not None:
        return [space]
    return tokens[1:] if tokens[:1] == [space] and not text.startswith(" ") else tokens
