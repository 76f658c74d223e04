"""The sampling options that are lists, in each form that llama.cpp's server and command line take."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from reprlib import repr as brief
from typing import Any

from puna.errors import InputError

BY_LETTER = {
    "e": "penalties", "d": "dry", "s": "top_n_sigma", "k": "top_k", "f": "tfs_z",
    "y": "typ_p", "p": "top_p", "m": "min_p", "x": "xtc", "t": "temperature",
}  # fmt: skip
SAMPLERS = tuple(BY_LETTER.values())
MOST_SAMPLERS = 32
# Spelled without hyphens and underscores.
SPELLINGS = {name.replace("_", ""): name for name in SAMPLERS} | {
    "tfs": "tfs_z", "typ": "typ_p", "typical": "typ_p", "typicalp": "typ_p",
    "nucleus": "top_p", "temp": "temperature",
}  # fmt: skip

MOST_BIASES = 1_000_000

BREAKERS = ("\n", ":", '"', "*")
MOST_BREAKERS, LONGEST_BREAKER = 256, 64
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "'": "'"}


def sampler_names(given: Any) -> tuple[str, ...]:
    """From a list of names, names joined by semicolons, or a string of letters."""
    if isinstance(given, str):
        are_letters = given not in SPELLINGS and set(given) <= BY_LETTER.keys()
        given = [BY_LETTER[letter] for letter in given] if are_letters else given.strip("; ").split(";")
    if not isinstance(given, Sequence) or len(given) > MOST_SAMPLERS:
        raise InputError(f"samplers must be a list of at most {MOST_SAMPLERS} names, not {brief(given)}")
    return tuple(map(_sampler_name, given))


def _sampler_name(given: Any) -> str:
    name = isinstance(given, str) and SPELLINGS.get(given.strip().lower().replace("_", "").replace("-", ""))
    if not name:
        raise InputError(f"samplers has the unknown name {brief(given)}; the names are {', '.join(SAMPLERS)}")
    return name


def breakers(given: Any) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, Sequence) or len(texts) > MOST_BREAKERS:
        raise InputError(
            f"dry_sequence_breakers must be a list of at most {MOST_BREAKERS} strings, not {brief(given)}"
        )
    for text in texts:
        if not isinstance(text, str) or not 0 < len(text) <= LONGEST_BREAKER:
            raise InputError(
                f"dry_sequence_breakers must each have 1 to {LONGEST_BREAKER} characters, not {brief(text)}"
            )
    return tuple(texts)


def parse_breakers(typed: Sequence[str]) -> list[str]:
    """Any that are typed replace the defaults, and `none` drops those before it."""
    texts = [] if typed else list(BREAKERS)
    for text in typed:
        unescaped = re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[0]), text)
        texts = [] if text == "none" else [*texts, unescaped]
    return texts


def bias_pairs(given: Any) -> tuple[tuple[int | str, float], ...]:
    """From pairs or a mapping, where an id may be a string of digits, as it is in JSON."""
    if isinstance(given, Mapping):
        given = [(int(key) if _spells_id(key) else key, amount) for key, amount in given.items()]
    if isinstance(given, str | bytes) or not isinstance(given, Sequence | None):
        raise InputError(f"logit_bias must be a dict or a list of (token, bias) pairs, not {brief(given)}")
    if len(given or ()) > MOST_BIASES:
        raise InputError(f"logit_bias may have at most {MOST_BIASES:,} entries")
    return tuple(map(_bias, given or ()))


def _spells_id(key: Any) -> bool:
    return isinstance(key, str) and re.fullmatch("-?[0-9]{1,18}", key) is not None


def _bias(pair: Any) -> tuple[int | str, float]:
    if isinstance(pair, str | bytes) or not isinstance(pair, Sequence) or len(pair) != 2:
        raise InputError(f"logit_bias must hold (token, bias) pairs, not {brief(pair)}")
    token, amount = pair[0], -math.inf if pair[1] is False else pair[1]
    if isinstance(token, bool) or not isinstance(token, numbers.Integral | str) or token == "":
        raise InputError(f"logit_bias takes a token's id or some text, not {brief(token)}")
    if amount is True or not isinstance(amount, numbers.Real) or amount != amount:
        raise InputError(f"logit_bias for {brief(token)} must be a number or False, not {brief(amount)}")
    return token if isinstance(token, str) else int(token), _within_range(amount)


def _within_range(amount: Any) -> float:
    """Infinite past a float32's range, as in llama.cpp."""
    return math.inf if amount > 3.4e38 else -math.inf if amount < -3.4e38 else float(amount)


def parse_biases(typed: Sequence[str]) -> list[tuple[int, float]]:
    pairs = []
    for text in typed:
        try:
            token, sign, amount = re.split("([+-])", text, maxsplit=1)
            pairs.append((int(token), float(sign + amount)))
        except ValueError:
            raise InputError(f"logit_bias takes an id, + or -, and a number, not {brief(text)}") from None
    return pairs
