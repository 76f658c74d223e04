"""The order of a reply's parts: a thought, then content and calls."""

from puna.chat.layout import Layout
from puna.chat.reading.scanner import Scanner, Waiting
from puna.chat.reading.transcript import Transcript
from puna.chat.thinking import (
    ANALYSIS,
    CHANNELS,
    COMMENTARY,
    FINAL,
    MESSAGE_END,
    NEXT_MESSAGE,
    Start,
    Thinking,
)


def parse(layout: Layout, scanner: Scanner, transcript: Transcript) -> Waiting[None]:
    if layout.thinking is CHANNELS:
        yield from _messages(layout, scanner, transcript)
        return
    closing_tag = ""
    if layout.thinking:
        yield from _thought(layout.thinking, layout.start, scanner, transcript)
        if (tags := layout.thinking.answer_tags) and (yield from scanner.skip(tags[0])):
            transcript.frame(tags[0])
            closing_tag = tags[1]
    yield from _answer(layout, closing_tag, scanner, transcript)


def _thought(thinking: Thinking, start: Start, scanner: Scanner, transcript: Transcript) -> Waiting[None]:
    if start is Start.UNDECIDED:
        if not (
            opening := (yield from scanner.skip(*(gap + thinking.opening for gap in ("", "\n", "\n\n"))))
        ):
            return
        transcript.open_thought(opening)
    elif start is Start.THOUGHT:
        transcript.open_thought(thinking.opening + "\n")
    elif start in (Start.ANSWER, Start.MID_ANSWER):
        return
    if start is not Start.AFTER_THOUGHT:
        transcript.frame((yield from scanner.until((thinking.closing,), transcript.reasoning)) or "")
    transcript.frame((yield from scanner.skip("\n\n", "\n")))


def _answer(layout: Layout, closing_tag: str, scanner: Scanner, transcript: Transcript) -> Waiting[None]:
    dialect = layout.dialect
    if dialect and not dialect.triggers:
        yield from dialect.read(scanner, transcript, layout.tools)
    markers = tuple(filter(None, (closing_tag, *(dialect.triggers if dialect else ()))))
    while marker := (yield from scanner.until(markers, transcript.content)):
        if marker == closing_tag:
            transcript.frame(marker)
        elif not (dialect and (yield from dialect.read(scanner, transcript, layout.tools))):
            transcript.content(marker)


def _messages(layout: Layout, scanner: Scanner, transcript: Transcript) -> Waiting[None]:
    """Reasoning that is left inline gets the common tags, since gpt-oss's template refuses its own."""
    channel = {Start.MID_THOUGHT: ANALYSIS, Start.MID_ANSWER: FINAL}.get(layout.start)
    while True:
        if channel is None:
            yield from scanner.skip(NEXT_MESSAGE)
            if layout.dialect:
                yield from layout.dialect.read(scanner, transcript, layout.tools)
            if (channel := (yield from scanner.skip(ANALYSIS, COMMENTARY, FINAL))) == ANALYSIS:
                transcript.open_thought("<think>")
        is_thought, channel = channel == ANALYSIS, None
        sink = transcript.reasoning if is_thought else transcript.content
        has_ended = yield from scanner.until((MESSAGE_END,), sink)
        if is_thought:
            transcript.frame("</think>" if has_ended else "")
        if not has_ended:
            return
