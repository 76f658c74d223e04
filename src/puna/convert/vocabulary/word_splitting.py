"""Which of GGUF's named pre-tokenizers a tokenizer.json describes.

Publishers spell one pattern in many ways, so the test is whether both cut a difficult text alike.
"""

import logging
import random
from collections.abc import Iterable
from functools import cache

import regex  # type: ignore[import-untyped]

from puna.convert.settings import Settings
from puna.errors import UnsupportedError
from puna.tokenizers.pre_tokenizers import GPT2, PRE_TOKENIZERS

logger = logging.getLogger(__name__)

# At least one of every class of character that some pattern treats apart.
_FRAGMENTS = [
    *"aZéÉǅʰ\u0301я中あカ한กअ\u093f٣²Ⅷ😀€’…。，、।！\u200d\u00a0\u3000\t\r\n\n    ",
    *"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
    *(
        "word",
        "Word",
        "WORD",
        "camelCase",
        "1",
        "12",
        "123",
        "1234",
        "1234567",
        "\r\n",
        "\n\n",
        "  ",
        " " * 9,
    ),
    *("'s", "'S", "'t", "'re", "'VE", "'m", "'ll", "'d"),
]


def recognise_pre_tokenizer(steps: list[Settings], ignore_merges: bool) -> str:
    patterns = tuple(pattern for step in steps for pattern in _patterns(step))
    try:
        words = _cut_probe(patterns)
    except (regex.error, TimeoutError) as error:
        raise UnsupportedError(
            f"tokenizer.json's pre-tokenizer has a pattern that Puna cannot use: {error}"
        ) from None
    alike = []
    for name, known in PRE_TOKENIZERS.items():
        if known.byte_level and _cut_probe(known.patterns) == words:
            if known.ignore_merges == ignore_merges:
                return name
            alike.append(name)
    if not alike:
        raise UnsupportedError(
            f"GGUF has no name that Puna knows for the pre-tokenizer {list(patterns)!r:.300}"
        )
    logger.warning(
        "GGUF's pre-tokenizer %r differs in ignore_merges, so rare words may split otherwise", alike[0]
    )
    return alike[0]


def _patterns(step: Settings) -> Iterable[str]:
    match step.text("type"), step.text("behavior", "Isolated"), step.flag("invert", False):
        case "ByteLevel", _, _:
            step.allow_only("add_prefix_space", False)
            return [GPT2] if step.flag("use_regex", True) else []
        case "Digits", _, _:
            return [r"\p{N}" if step.flag("individual_digits", False) else r"\p{N}+"]
        case "Punctuation", "Contiguous", _:
            return [r"[\p{P}$+<=>^~|`]+"]
        # Keeping only the matches is how some publishers write a pattern that matches everything.
        case ("Split", "Isolated", _) | ("Split", "Removed", True):
            pattern = step.section("pattern")
            return [regex.escape(pattern.text("String")) if "String" in pattern else pattern.text("Regex")]
    raise UnsupportedError(f"Puna cannot convert the pre-tokenizer step {dict(step)!r:.200}")


@cache
def _cut_probe(patterns: tuple[str, ...]) -> list[str]:
    words = ["".join(random.Random(0).choices(_FRAGMENTS, k=4000))]
    for pattern in map(regex.compile, patterns):
        words = [part for word in words for part in _cut(pattern, word) if part]
    return words


def _cut(pattern: regex.Pattern, text: str) -> Iterable[str]:
    end = 0
    for match in pattern.finditer(text, timeout=2):
        yield from (text[end : match.start()], match[0])
        end = match.end()
    yield text[end:]
