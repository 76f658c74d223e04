"""How each family marks its reasoning, and where a prompt leaves off."""

from enum import Enum, auto
from typing import NamedTuple

from puna.chat.origin import Marked


class Start(Enum):
    """Where in its reply the model writes its first token."""

    UNDECIDED = auto()  # It may open a thought.
    THOUGHT = auto()  # The prompt has just opened one.
    MID_THOUGHT = auto()  # It goes on with the caller's.
    AFTER_THOUGHT = auto()  # The prompt has closed one, and left the blank line after it to the model.
    ANSWER = auto()  # There is no more thinking to do.
    MID_ANSWER = auto()  # It goes on with the caller's.


class Thinking(NamedTuple):
    opening: str
    closing: str
    answer_tags: tuple[str, str] | None = None

    def start_after(self, prompt: Marked) -> Start:
        def ends_with(marker: str, end: int) -> bool:
            return prompt.endswith(marker, 0, end) and prompt.is_own(end - len(marker), end)

        end = len(prompt.rstrip())
        if ends_with(self.opening, end):
            return Start.THOUGHT
        # Every prompt of gpt-oss ends as its thoughts do: one message is over, and the assistant's begins.
        if ends_with(self.closing, end) and self is not CHANNELS:
            return Start.AFTER_THOUGHT if end == len(prompt) else Start.ANSWER
        return Start.UNDECIDED


# A reply of gpt-oss is a series of messages, each on a channel.
ANALYSIS, COMMENTARY, FINAL = (
    f"<|channel|>{name}<|message|>" for name in ("analysis", "commentary", "final")
)
MESSAGE_END, NEXT_MESSAGE = "<|end|>", "<|start|>assistant"
CHANNELS = Thinking(ANALYSIS, MESSAGE_END + NEXT_MESSAGE)

# By a text that the template has. The first that fits wins.
_FAMILIES = {
    "<|channel|>analysis": CHANNELS,
    "<|channel>": Thinking("<|channel>thought", "<channel|>"),  # Gemma 4
    "[THINK]": Thinking("[THINK]", "[/THINK]"),  # Magistral
    "<response></response>": Thinking("<think>", "</think>", ("<response>", "</response>")),  # Granite
    **dict.fromkeys(["<think>", "</think>"], Thinking("<think>", "</think>")),
}


def thinking_of(source: str) -> Thinking | None:
    return next((thinking for sign, thinking in _FAMILIES.items() if sign in source), None)
