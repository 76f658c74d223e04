"""A prompt's text, from a file, a pipe and the command line."""

import select
import sys
from dataclasses import dataclass
from pathlib import Path

from puna.cli.messages import say
from puna.errors import InputError

STDIN = Path("-")
GRACE_SECONDS = 0.2


@dataclass(frozen=True)
class GivenPrompt:
    from_file: str
    typed: str
    may_be_piped: bool

    def text(self, raw: bool) -> str:
        """Call it late, so that a slow program at the pipe's other end has had time to begin."""
        piped = ""
        if self.may_be_piped and _stdin_is_idle():
            say("warning: nothing has come on stdin, so it is ignored; -f - waits for it")
        elif self.may_be_piped:
            piped = read_text(STDIN)
        # Editors and `echo` add a final newline unasked. Further blank lines matter only in a raw text.
        read = [each.removesuffix("\n") if raw else each.rstrip() for each in (self.from_file, piped)]
        if not (any(read) or self.typed):
            raise InputError("the prompt is empty")
        return "\n\n".join(filter(None, [*read, self.typed]))


def gather_prompt(typed: str | None, file: Path | None) -> GivenPrompt | None:
    """None if there is no prompt, and a terminal to chat on."""
    terminal = sys.stdin is not None and sys.stdin.isatty()
    if typed is None and file is None and terminal:
        return None
    if (typed is None and file is None) or file == Path("/dev/stdin"):
        file = STDIN
    may_be_piped = file != STDIN and sys.stdin is not None and not terminal
    given = GivenPrompt(read_text(file) if file else "", typed or "", may_be_piped)
    if not may_be_piped:
        given.text(raw=True)  # Refuse an empty prompt before any model is fetched.
    return given


def gather_infill(
    prefix: str | None, prefix_file: Path | None, suffix: str | None, suffix_file: Path | None
) -> tuple[str, str] | None:
    """The texts before and after the gap, exactly as given. None if no infill is asked for."""
    if suffix is None and suffix_file is None:
        return None
    before, after = (read_text(path) if path else "" for path in (prefix_file, suffix_file))
    return before + (prefix or ""), (suffix or "") + after


def read_text(path: Path) -> str:
    try:
        with open(0 if path == STDIN else path, encoding="utf-8-sig", closefd=path != STDIN) as file:
            return file.read()
    except UnicodeDecodeError as error:
        name = "the piped text" if path == STDIN else path
        raise InputError(f"{name} is not UTF-8 ({error.reason}); save or convert it as UTF-8") from None


def _stdin_is_idle() -> bool:
    """A program that starts Puna often leaves it a pipe that will never be written to, or closed."""
    if sys.platform == "win32":  # There, `select` takes only sockets.
        return not sys.stdin.seekable()
    return not select.select([sys.stdin], [], [], GRACE_SECONDS)[0]
