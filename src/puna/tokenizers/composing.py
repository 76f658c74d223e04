"""Unicode's NFC in linear time. `unicodedata` alone is quadratic in a run of marks that are out of order."""

import re
from itertools import groupby
from unicodedata import combining, normalize

# No mark is a letter, a digit, a space or in Latin-1.
_MAYBE_MANY_MARKS = re.compile(r"[^\w\s\0-\xff]{64,}")


def composed(text: str) -> str:
    return text if text.isascii() else normalize("NFC", _MAYBE_MANY_MARKS.sub(_in_order, text))


def _in_order(run: re.Match[str]) -> str:
    parts = "".join(normalize("NFD", character) for character in run[0])
    groups = groupby(parts, lambda part: combining(part) > 0)
    return "".join(part for _, group in groups for part in sorted(group, key=combining))
