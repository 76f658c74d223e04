"""GBNF text to rules."""

import re

from puna.errors import InputError
from puna.grammar.gbnf import nodes
from puna.grammar.gbnf.nodes import EMPTY, Node, Reference, Rules, Token
from puna.grammar.token_rules import TOKEN_IDS

DEEPEST_GRAMMAR = 200
# Every later step takes time for each item, so too many are refused while they are being read.
MOST_ITEMS = 50_000
# llama.cpp refuses a larger least count, and reads a larger most count as no bound.
MOST_REPEATS = 2000

_SPACE = re.compile(r"(?:[ \t]|#[^\r\n]*)*+")
_SPACE_AND_LINES = re.compile(r"(?:[ \t\r\n]|#[^\r\n]*)*+")
_NAME = re.compile(r"[a-zA-Z0-9-]+")
_COUNT = re.compile(r"[0-9]{1,19}")
_UNESCAPED = re.compile(r'[^"\\]+')
_TOKEN = re.compile(rf"!?(?:{TOKEN_IDS}|<(?!\[)[^>]*>)")
_HEX_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})")
_ESCAPES = {"\\t": "\t", "\\r": "\r", "\\n": "\n"} | {f"\\{each}": each for each in '\\"[]-'}
_OPERATORS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def parse(text: str) -> Rules:
    return _Parser(text.removeprefix("\ufeff")).rules()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._open_groups = self._items = 0
        self._first_uses: dict[str, int] = {}

    def rules(self) -> Rules:
        """Of two rules with one name, the later holds."""
        rules = {}
        self._match(_SPACE_AND_LINES)
        if not self._next:
            raise InputError("grammar is empty; for a free reply, leave it out")
        while self._next:
            name = self._expect(_NAME, "a rule's name")
            if not self._take("::="):
                raise self._unexpected("::=")
            self._match(_SPACE_AND_LINES)
            rules[name] = self._alternatives()
            if self._next not in ("", "\r", "\n"):
                raise self._unexpected("the end of the rule")
            self._match(_SPACE_AND_LINES)
        for name, at in self._first_uses.items():
            if name not in rules:
                raise self._fault(f"no rule is named {name!r}", at)
        if "root" not in rules:
            raise InputError("grammar has no rule named 'root'")
        return rules

    def _alternatives(self) -> Node:
        options: list[list[Node]] = [[]]
        while True:
            self._count_item()
            if self._take("|"):
                self._match(_SPACE_AND_LINES)
                options.append([])
            elif (item := self._item()) is not None:
                options[-1].append(self._repeated(item))
            else:
                return nodes.choice([nodes.sequence(items) for items in options])

    def _item(self) -> Node | None:
        start = self._at
        if self._next == '"':
            return self._string()
        if self._next == "[":
            return self._class()
        if self._next == "(":
            return self._group()
        if self._next in ("<", "!"):
            return Token(self._expect(_TOKEN, "a token such as <think>, <[7]> or <[7-9,12]>"))
        if self._take("."):
            return nodes.characters([], negated=True)
        if _NAME.match(self._next):
            name = self._expect(_NAME, "a name")
            self._first_uses.setdefault(name, start)
            return Reference(name)
        return None

    def _string(self) -> Node:
        start, characters = self._at, list[Node]()
        self._at += 1
        while not self._take('"'):
            codes = [*map(ord, self._match(_UNESCAPED))] or [self._character(start)]
            characters += map(nodes.character, codes)
        return nodes.sequence(characters)

    def _class(self) -> Node:
        start, spans = self._at, []
        negated = self._text.startswith("[^", start)
        self._at += 1 + negated
        while not self._take("]"):
            first = last = self._character(start)
            if self._next == "-" and not self._text.startswith("-]", self._at):
                self._at += 1
                last = self._character(start)
            spans.append((first, last))
        # To llama.cpp, brackets with nothing in them are as empty as "".
        return nodes.characters(spans, negated=negated) if spans else EMPTY

    def _character(self, opened_at: int) -> int:
        if not self._next:
            raise self._fault(f"this {self._text[opened_at]} is never closed", opened_at)
        if self._next != "\\":
            self._at += 1
            return ord(self._text[self._at - 1])
        if digits := self._match(_HEX_ESCAPE)[2:]:
            return int(digits, 16)
        escape = self._text[self._at : self._at + 2]
        if escape not in _ESCAPES:
            fault = "lacks hex digits" if escape[-1] in "xuU" else "does not exist"
            raise self._fault(f"the escape {escape.strip()} {fault}", self._at)
        self._at += 2
        return ord(_ESCAPES[escape])

    def _group(self) -> Node:
        start = self._at
        self._open_groups += 1
        self._check_depth(self._open_groups)
        self._take("(")
        inside = self._alternatives()
        self._open_groups -= 1
        if not self._take(")"):
            raise self._unexpected(")") if self._next else self._fault("this ( is never closed", start)
        return inside

    def _repeated(self, item: Node) -> Node:
        while item.depth <= DEEPEST_GRAMMAR and self._next in ("*", "+", "?", "{"):
            start, operator = self._at, self._next
            self._count_item()
            self._take(operator)
            item = nodes.repeat(item, *(_OPERATORS.get(operator) or self._counts(start)))
        self._check_depth(item.depth)
        return item

    def _counts(self, start: int) -> tuple[int, int | None]:
        least = int(self._expect(_COUNT, "a count"))
        most: int | None = least
        if self._take(","):
            most = None if self._next == "}" else int(self._expect(_COUNT, "a count or }"))
        if not self._take("}"):
            raise self._unexpected("}")
        if least > MOST_REPEATS:
            raise self._fault(f"at most {MOST_REPEATS} repeats can be required", start)
        if most is not None and most < least:
            raise self._fault("the second count is less than the first", start)
        return least, None if most is None or most > MOST_REPEATS else most

    @property
    def _next(self) -> str:
        return self._text[self._at : self._at + 1]

    def _match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _take(self, symbol: str) -> bool:
        if is_next := self._text.startswith(symbol, self._at):
            self._at += len(symbol)
            self._skip_space()
        return is_next

    def _expect(self, pattern: re.Pattern[str], what: str) -> str:
        if not (text := self._match(pattern)):
            raise self._unexpected(what)
        self._skip_space()
        return text

    def _skip_space(self) -> None:
        """A line's end ends the rule, except in parentheses."""
        self._match(_SPACE_AND_LINES if self._open_groups else _SPACE)

    def _count_item(self) -> None:
        self._items += 1
        if self._items > MOST_ITEMS:
            raise self._fault(f"the grammar has more than {MOST_ITEMS:,} items", self._at)

    def _check_depth(self, depth: int) -> None:
        if depth > DEEPEST_GRAMMAR:
            raise self._fault(f"nested more than {DEEPEST_GRAMMAR} levels deep", self._at)

    def _unexpected(self, wanted: str) -> InputError:
        return self._fault(
            f"expected {wanted}, not {repr(self._next) if self._next else 'the end'}", self._at
        )

    def _fault(self, message: str, at: int) -> InputError:
        lines = re.split(r"\r\n?|\n", self._text[:at])
        return InputError(f"grammar, line {len(lines)}, column {len(lines[-1]) + 1}: {message}")
