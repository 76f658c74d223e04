"""Chats over small vocabularies, and ways to play the model's part in a turn."""

import re
from functools import cache

import numpy as np

from puna.chat import Chat, Reply, ToolCall
from puna.formats.metadata import Metadata
from puna.grammar import Masks
from puna.options.chat import ChatOptions
from puna.tokenizers import TextStream
from tests.chat.samples import LIKE_A_CONTROL_TOKEN, PUBLISHED, user
from tests.tokenizers.samples import CONTROL, byte_level_keys, data_path, load

TAGS = ("</think>", "<tool_call>", "</tool_call>", '<|"|>', "<|constrain|>", "<|python_tag|>")


def tool(name, properties=None, required=(), **more):
    parameters = {"type": "object", "properties": properties or {}, "required": list(required), **more}
    function = {"name": name, "description": f"Does {name}", "parameters": parameters}
    return {"type": "function", "function": function}


def named(name):
    return {"type": "function", "function": {"name": name}}


WEATHER = tool(
    "weather",
    {
        "city": {"type": "string", "description": "Its name"},
        "days": {"type": "array", "items": {"type": "integer"}},
        "exact": {"type": "boolean"},
        "near": {"type": "object", "properties": {"lat": {"type": "number"}, "tag": {"type": "string"}}},
        "zip": {"type": "string"},
    },
    ["city"],
)
TOOLS = [WEATHER, tool("weather_now")]


def name_of(word):
    """The published template that has this word in its name."""
    return next((name for name in PUBLISHED if word in name), "any.jinja")


class Speaker:
    """Stands in for a model. With `spelled`, its vocabulary has no control token for any marker."""

    def __init__(self, source, spelled=False, vocabulary=byte_level_keys, **keys):
        markers = [] if spelled else [*re.findall(LIKE_A_CONTROL_TOKEN, source), *TAGS]
        self.control = list(dict.fromkeys([*CONTROL, *markers]))
        self.tokenizer = load(vocabulary(self.control))
        self.chat = Chat(Metadata({"tokenizer.chat_template": source, **keys}), self.tokenizer)
        self.masks = Masks(self.tokenizer)

    def turn(self, messages=None, constraint=None, seed=0, **options):
        return self.chat.prepare(messages or user(), ChatOptions(**options), constraint, seed)

    def prompt(self, messages=None, **options):
        return self.tokenizer.decode(self.turn(messages, **options).tokens, special=True)

    def allows(self, turn, text):
        """Whether the turn's grammar takes this as a whole reply."""
        constraint = self.masks.start(turn.grammar)
        for token in [*self.tokenizer.encode(text, special=True), self.tokenizer.eos]:
            if not self._allowed(constraint)[token]:
                return False
            constraint.accept(token)
        return True

    def say(self, turn, text):
        """The reply that this text gives when it comes as tokens."""
        return self._read(turn, self.tokenizer.encode(text, special=True))

    def babble(self, turn, rng, most=400):
        """A random reply within the grammar, or None if it did not end. Closing marks are the likeliest."""
        constraint, tokens = self.masks.start(turn.grammar), []
        while len(tokens) < most:
            allowed = np.flatnonzero(self._allowed(constraint))
            token = rng.choices(allowed.tolist(), self._weights()[allowed])[0]
            if token in self.tokenizer.end_tokens:
                return self._read(turn, tokens)
            constraint.accept(token)
            tokens.append(token)
            # A raw string ends at a long marker, which chance alone would never spell.
            if rng.random() < 0.2:
                for token in self.tokenizer.encode(rng.choice(["\n</parameter>", '<|"|>']), special=True):
                    if not self._allowed(constraint)[token]:
                        break
                    constraint.accept(token)
                    tokens.append(token)
        return None

    @cache  # noqa: B019
    def _weights(self):
        pieces = [self.tokenizer.piece(token) for token in range(self.tokenizer.size)]
        return np.array([40 if each in b'"}],' else 8 if each in b"0123-[{ \n" else 1 for each in pieces])

    def _allowed(self, constraint):
        return np.unpackbits(constraint.mask().view(np.uint8), bitorder="little")[: self.tokenizer.size]

    def _read(self, turn, tokens):
        stream = TextStream(self.tokenizer, special=turn.shown)
        return read(turn, [*map(stream.push, tokens), stream.flush()])


@cache
def speaker(name, spelled=False):
    return Speaker(data_path(f"templates/{name}").read_text(encoding="utf-8"), spelled)


def cuts(text, rng):
    places = sorted(rng.choices(range(len(text) + 1), k=rng.choice([0, 3, len(text)])))
    return [text[start:end] for start, end in zip([0, *places], [*places, len(text)], strict=True)]


def streamed(turn, pieces):
    """What the deltas add up to."""
    deltas = [delta for piece in pieces for delta in turn.reader.push(piece)] + turn.reader.finish()
    calls = []
    for delta in deltas:
        assert bool(delta.content) + bool(delta.reasoning) + bool(delta.tool_call) == 1
        if call := delta.tool_call:
            if call.index == len(calls):
                calls.append({"id": call.id, "name": call.name, "arguments": ""})
            else:
                assert (call.index, call.id, call.name) == (len(calls) - 1, None, None)
            calls[-1]["arguments"] += call.arguments
    return Reply(
        content="".join(delta.content for delta in deltas),
        reasoning="".join(delta.reasoning for delta in deltas),
        tool_calls=tuple(ToolCall(**call) for call in calls),
    )


def read(turn, pieces):
    reply = streamed(turn, pieces)
    assert reply == turn.reader.reply()
    return reply
