"""Rules to Lark text. Each node gets a line of its own, so that a shared one is written once."""

from collections.abc import Callable

from puna.grammar.gbnf.nodes import (
    EMPTY,
    Characters,
    Choice,
    Node,
    Reference,
    Repeat,
    Rules,
    Token,
    check_chain,
)

# A node, and whether it is written as a terminal or part of one.
Line = tuple[Node, bool]


def write_lark(rules: Rules, is_terminal: Callable[[Node], bool]) -> str:
    numbers: dict[Line, int] = {}
    written: dict[Line, str] = {}

    def line_of(node: Node, in_terminal: bool) -> Line:
        node = rules[node.name] if isinstance(node, Reference) else node
        return node, in_terminal or is_terminal(node)

    def mention(line: Line) -> str:
        node, in_terminal = line
        if node is EMPTY:
            return '""'
        if isinstance(node, Token):
            return node.text
        if isinstance(node, Characters):
            return f"/{_class(node)}/"
        # In Lark, capitals make a terminal.
        return f"{'T' if in_terminal else 'r'}{numbers.setdefault(line, len(numbers))}"

    start = line_of(rules["root"], False)
    pending = [(start, 0)]
    while pending:
        line, depth = pending.pop()
        node, in_terminal = line
        if line in written or node is EMPTY or isinstance(node, Token | Characters):
            continue
        check_chain(depth)
        # A rule may be only another's name.
        inside = [node] if isinstance(node, Reference) else node.parts
        parts = [line_of(part, in_terminal) for part in inside]
        written[line] = f"{mention(line)}: {_body(line, [mention(part) for part in parts])}"
        pending += [(part, depth + 1) for part in reversed(parts)]
    return "\n".join([f"start: {mention(start)}", *written.values()])


def _body(line: Line, parts: list[str]) -> str:
    node, in_terminal = line
    if isinstance(node, Repeat):
        return f"{parts[0]}{{{node.least},{node.most or ''}}}"
    if isinstance(node, Choice):
        return " | ".join(parts)
    if in_terminal and all(isinstance(part, Characters) for part in node.parts):
        return f"/{''.join(part[1:-1] for part in parts)}/"
    return " ".join(parts)


def _class(node: Characters) -> str:
    spans = [_escaped(first) + (f"-{_escaped(last)}" if last > first else "") for first, last in node.spans]
    if len(spans) == 1 and "-" not in spans[0]:
        return spans[0]
    return f"[{''.join(spans)}]" if spans else r"[^\s\S]"


def _escaped(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else rf"\x{{{code:x}}}"
