"""The prompt that asks a model for the text between two others."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from puna.errors import InputError, UnsupportedError
from puna.tokenizers.tokenizer import Tokenizer

Files: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]

# The words that llama-server uses, so that a model sees the same prompt from both.
REPOSITORY = "myproject"
FILENAME = "filename"
BETWEEN_FILES = "\n\n--- snippet ---\n\n"


def infill_prompt(
    tokenizer: Tokenizer,
    prefix: str,
    suffix: str,
    *,
    suffix_first: bool = False,
    files: Files = (),
    filename: str = FILENAME,
) -> list[int]:
    """`files` are the names and texts of other files, which come first. `filename` names the one to fill."""
    special = tokenizer.special
    if special.fim_prefix is None or special.fim_suffix is None or special.fim_middle is None:
        absent = [role for role in ("prefix", "suffix", "middle") if getattr(special, f"fim_{role}") is None]
        raise UnsupportedError(
            f"the model cannot infill: its vocabulary has no fill-in-the-middle {' or '.join(absent)} token"
        )
    for name, text in {"prefix": prefix, "suffix": suffix, "filename": filename}.items():
        if not isinstance(text, str):
            raise InputError(f"{name} must be text, not {reprlib.repr(text)}")

    def plain(text: str) -> list[int]:
        return tokenizer.encode_mixed(text, lambda start, end: False, add_bos=False)

    def heading(marker: int | None, name: str) -> list[int]:
        return [] if marker is None else [marker, *plain(name + "\n")]

    tokens = tokenizer.encode("", add_bos=True) + heading(special.fim_repo, REPOSITORY)
    for name, text in _pairs(files):
        tokens += (heading(special.fim_sep, name) or plain(BETWEEN_FILES)) + plain(text)
    tokens += heading(special.fim_sep, filename)
    before, after = [special.fim_prefix, *plain(prefix)], [special.fim_suffix, *plain(suffix)]
    return [*tokens, *(after + before if suffix_first else before + after), special.fim_middle]


def _pairs(files: Files) -> Iterable[tuple[str, str]]:
    if isinstance(files, str) or not isinstance(files, Iterable):
        raise InputError(f"files must map names to texts, or list such pairs, not {reprlib.repr(files)}")
    for number, file in enumerate(files.items() if isinstance(files, Mapping) else files):
        match file:
            case (str(name), str(text)):
                yield name, text
            case _:
                raise InputError(f"files[{number}] must be a name and a text, not {reprlib.repr(file)}")
