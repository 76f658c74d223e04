"""Text for people. Whatever came from a file or a model is shown, and never obeyed by the terminal."""

import logging
import os
import re
import sys
from collections.abc import Sequence

# Control characters, the marks that reorder text, and bytes that were not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    return _UNSAFE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def say(line: str) -> None:
    """One line on stderr, since stdout is for results."""
    print(printable(line), file=sys.stderr)


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(len, column)), 72) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def format_size(size: float) -> str:
    for unit, scale in [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size} B"


class _Handler(logging.Handler):
    """Looks up stderr for each line, since a progress bar takes it over for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(f"{record.levelname.lower()}: {self.format(record)}", keep="\n"), file=sys.stderr)


def show_warnings() -> None:
    logging.getLogger("puna").handlers = [_Handler()]
    # The download client's retries would otherwise come before the one line that says what went wrong.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def show_everything() -> None:
    logging.getLogger("puna").setLevel(logging.DEBUG)
    os.environ["HF_HUB_VERBOSITY"] = "info"
