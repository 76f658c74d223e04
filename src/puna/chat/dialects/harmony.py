"""gpt-oss: a call is a message to the tool, and ends the reply. Its header has two orders."""

from puna.chat.dialects.dialect import Dialect

_FORMATS = (" json<|message|>", " <|constrain|>json<|message|>")

HARMONY = Dialect(
    heads=(
        *(" to=functions.$name<|channel|>commentary" + ending for ending in _FORMATS),
        *("<|channel|>commentary to=functions.$name" + ending for ending in _FORMATS),
    )
)
