"""Ways to drive a constraint without a model."""

from functools import cache

import numpy as np

from puna.grammar import Masks, grammar_of
from puna.options.constraints import ConstraintOptions
from tests.tokenizers.samples import byte_level_keys, load, published, sentencepiece_keys


@cache
def vocabulary(name="bytes"):
    """A tokenizer and its masks."""
    small = {"bytes": byte_level_keys, "pieces": sentencepiece_keys}
    tokenizer = load(small[name]()) if name in small else published(name)
    return tokenizer, Masks(tokenizer)


def start(name="bytes", *, strip=False, **options):
    return vocabulary(name)[1].start(grammar_of(ConstraintOptions(**options)), strip_leading_space=strip)


def allowed(constraint):
    return np.flatnonzero(np.unpackbits(constraint.mask().view(np.uint8), bitorder="little")).tolist()


def walks(constraint, tokens):
    """Whether each token in turn is allowed."""
    for token in tokens:
        if constraint.mask() is not None and not constraint.mask()[token // 32] >> token % 32 & 1:
            return False
        constraint.accept(token)
    return True


def accepts(text, name="bytes", **options):
    tokenizer, _ = vocabulary(name)
    return walks(start(name, **options), [*tokenizer.encode(text, special=True), tokenizer.eos])


def random_reply(constraint, tokenizer, rng, most=400):
    """Tokens drawn from the masks, with a taste for those that close things. None if it goes on too long."""
    closers = {token for text in '"]},' for token in tokenizer.encode(text)} | tokenizer.end_tokens
    tokens = []
    while len(tokens) < most:
        options = allowed(constraint)
        closing = sorted(closers.intersection(options))
        token = rng.choice(closing if closing and rng.random() < 0.3 else options)
        constraint.accept(token)
        if token in tokenizer.end_tokens:
            return tokens
        tokens.append(token)
    return None
