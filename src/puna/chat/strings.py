"""The string methods that a template may call. They hand origins on, and ask the budget first."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from puna.chat.budget import OBJECT_SIZE, budget
from puna.chat.origin import Marked, is_harmless, joined, marks_of, own
from puna.errors import TemplateError

# Stripping, and searching from the right, can take the text's length times the argument's.
LONGEST_NEEDLE = 256
_LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    budget().allow(budget().size_of(value))
    return own(str(value)) if is_harmless(value) else str(value)


def concatenate(values: Iterable[object]) -> Marked:
    """Stops as soon as the whole is too long, however much more `values` would give."""
    allow = budget().allow
    parts, size = [], 0
    for value in values:
        parts.append(part := as_text(value))
        size += len(part) + 1
        allow(size)
    return budget().charge(joined(parts))


def join(separator: str, values: Iterable[object]) -> Marked:
    def interleaved() -> Iterator[object]:
        for index, value in enumerate(values):
            yield from (separator, value) if index else (value,)

    return concatenate(interleaved())


def replace(text: str, old: str, new: str, count: int = -1) -> str:
    if not old:
        budget().allow((len(text) + 1) * (len(new) + 1))
        return text.replace(old, new, count)
    return join(new, split(text, old, count))


def lstrip(text: str, characters: str | None = None) -> str:
    return text[len(text) - len(text.lstrip(_short(characters))) :]


def rstrip(text: str, characters: str | None = None) -> str:
    return text[: len(text.rstrip(_short(characters)))]


def strip(text: str, characters: str | None = None) -> str:
    return lstrip(rstrip(text, characters), characters)


def split(text: str, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    _allow_cuts(text, sep, maxsplit)
    return _located(text, text.split(sep, maxsplit), len(sep or ""))


def rsplit(text: str, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    _allow_cuts(text, sep, maxsplit)
    return _located(text, text.rsplit(_short(sep), maxsplit), len(sep or ""))


def splitlines(text: str, keepends: bool = False) -> list[str]:
    budget().allow(sum(map(text.count, _LINE_BREAKS)) * OBJECT_SIZE)
    return _located(text, text.splitlines(keepends), 0)


def _allow_cuts(text: str, separator: str | None, most: int) -> None:
    cuts = text.count(separator) if separator else sum(map(str.isspace, text))
    budget().allow((cuts if most < 0 else min(cuts, most)) * OBJECT_SIZE)


def _located(text: str, pieces: Iterable[str], gap: int) -> list[str]:
    """The same pieces cut from `text` itself, so that they keep its marks."""
    located, position = [], 0
    for piece in pieces:
        start = text.index(piece, position)
        located.append(budget().charge(text[start : start + len(piece)]))
        position = start + len(piece) + gap
    return located


def _short(needle: str | None) -> Any:
    if needle and len(needle) > LONGEST_NEEDLE:
        raise TemplateError(f"the chat template strips or seeks more than {LONGEST_NEEDLE} characters")
    return needle


def recasing(change: Callable[[str], str]) -> Callable[[object], str]:
    def recased(value: object) -> str:
        text = as_text(value)
        changed = change(text)
        return Marked(changed, marks_of(text)) if len(changed) == len(text) else changed

    return recased


def _padding(pad: Callable[..., str]) -> Callable[..., str]:
    def padded(text: str, width: int, *fill: str) -> str:
        budget().allow(width)
        return placed(text, pad(text, width, *fill))

    return padded


def placed(text: str, padded: str) -> Marked:
    """Give `text` its marks back inside a padded copy of it."""
    before, found, after = padded.partition(text) if text else (padded, "", "")
    return joined([before, text if found else "", after])


def _from_the_right(search: Callable[..., int]) -> Callable[..., int]:
    return lambda text, needle, *span: search(text, _short(needle), *span)


_QUESTIONS = (
    "count endswith find index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric "
    "isprintable isspace istitle isupper startswith"
)
METHODS: dict[str, Callable[..., Any]] = {
    **{name: getattr(str, name) for name in _QUESTIONS.split()},
    **{each.__name__: _from_the_right(each) for each in (str.rfind, str.rindex)},
    **{each.__name__: _padding(each) for each in (str.center, str.ljust, str.rjust, str.zfill)},
    **{each.__name__: recasing(each) for each in (str.lower, str.upper, str.title, str.capitalize)},
    **{each.__name__: each for each in (join, replace, lstrip, rstrip, strip, split, rsplit, splitlines)},
    "casefold": recasing(str.casefold),
    "partition": lambda text, sep: tuple(_located(text, text.partition(sep), 0)),
    "rpartition": lambda text, sep: tuple(_located(text, text.rpartition(_short(sep)), 0)),
    "removeprefix": lambda text, prefix: text[len(prefix) :] if text.startswith(prefix) else text,
    "removesuffix": lambda text, suffix: text[: len(text.removesuffix(suffix))],
}
