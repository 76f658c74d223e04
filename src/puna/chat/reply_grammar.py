"""The grammar of a whole reply: a free thought, then calls, or content under the caller's constraint.

Free text is part of the grammar, and not something that a trigger ends. So a marker inside a thought starts
nothing, and a token that runs on past a marker is checked too.
"""

from dataclasses import replace

from puna.chat.dialects import forms
from puna.chat.dialects.dialect import Dialect
from puna.chat.layout import Layout
from puna.chat.markers import MARKER
from puna.chat.rules import Lexical, Rules, either, text_without
from puna.chat.thinking import ANALYSIS, CHANNELS, COMMENTARY, FINAL, MESSAGE_END, Start
from puna.grammar import Grammar, embedded, literal
from puna.tokenizers import Tokenizer

_GAP = Lexical(r"/\n{0,2}/")


def reply_grammar(tokenizer: Tokenizer, layout: Layout, constraint: Grammar | None) -> Grammar:
    rules = Rules(tokenizer)
    in_channels = layout.thinking is CHANNELS
    free = text_without(MESSAGE_END) if in_channels else _free_text(layout)
    answers = []
    if not layout.must_call:
        header = rules.exact(FINAL) if in_channels and layout.start is not Start.MID_ANSWER else []
        answers.append(rules.sequence(*header, rules.rule(embedded(constraint)) if constraint else free))
    if dialect := layout.dialect:
        if constraint and not layout.must_call and not in_channels and not dialect.triggers:
            dialect = _announced(dialect)
        content = None if layout.must_call or constraint else free
        calls = dialect.rule(rules, layout.tools, layout.several_calls)
        answers.append(f"{_lead(rules, layout, dialect, content)} {calls}")
    return rules.grammar(f"{_thought(rules, layout)} {either(answers)}")


def _thought(rules: Rules, layout: Layout) -> str:
    if not (thinking := layout.thinking):
        return ""
    if thinking is CHANNELS:
        opening, rest = rules.exact(ANALYSIS), [text_without(MESSAGE_END), *rules.exact(thinking.closing)]
    else:
        opening = rules.exact(thinking.opening)
        rest = [text_without(thinking.closing), *rules.exact(thinking.closing), _GAP]
    match layout.start:
        case Start.UNDECIDED:
            return f"({rules.sequence(*opening, *rest)})?"
        case Start.THOUGHT | Start.MID_THOUGHT:
            return rules.sequence(*rest)
        case Start.AFTER_THOUGHT:
            return rules.sequence(_GAP)
    return ""


def _free_text(layout: Layout) -> Lexical:
    """Text in which the reader finds neither a thought nor a call."""
    dialect, starts = layout.dialect, []
    if layout.thinking and layout.start is Start.UNDECIDED:
        starts.append(literal(layout.thinking.opening))
    if dialect and not dialect.triggers:
        starts += [" ".join(forms.parts(None, head, layout.tools)) for head in dialect.heads]
    markers = dialect.triggers if dialect else ()
    return text_without(*markers, starts=[f"{_GAP} {each}" if layout.thinking else each for each in starts])


def _lead(rules: Rules, layout: Layout, dialect: Dialect, content: Lexical | None) -> str:
    """All that comes between the thought and the calls, with their trigger."""
    said = [content] if content else []
    if layout.thinking is not CHANNELS:
        leads = [rules.sequence(*said, *rules.exact(trigger)) for trigger in dialect.triggers]
        return either(leads) if leads else ""
    ending = [*said, *rules.exact(CHANNELS.closing)]
    if layout.start is Start.MID_ANSWER:
        return rules.sequence(*ending)
    return f"({rules.sequence(*rules.exact(COMMENTARY), *ending)})?" if content else ""


def _announced(dialect: Dialect) -> Dialect:
    """A call that starts with a brace could not be told from an answer in JSON."""
    return replace(dialect, heads=tuple(head for head in dialect.heads if MARKER.match(head)))
