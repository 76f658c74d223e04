"""The limits that end an editor's suggestion at a line's start."""

import re


class LineLimits:
    """For one reply. 0 turns either limit off."""

    def __init__(self, least_indent: int, most_milliseconds: int) -> None:
        self.reached = False
        self._milliseconds = most_milliseconds
        self._shallow = re.compile(rf"\n[ \t]{{0,{least_indent - 1}}}(?=[^ \t])") if least_indent else None
        self._open_line = ""  # From the last newline on.

    def admit(self, text: str, seconds: float) -> str:
        """As much of the reply's next piece, drawn so long after its first, as is within the limits."""
        if self.reached:
            return ""
        lines = self._open_line + text
        if self._shallow and (found := self._shallow.search(lines)):
            self.reached = True
            return lines[len(self._open_line) : found.end()]
        self.reached = "\n" in text and 0 < self._milliseconds < seconds * 1000
        self._open_line = "".join(lines.rpartition("\n")[1:]) if "\n" in lines else ""
        return text
