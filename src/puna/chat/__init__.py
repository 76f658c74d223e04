"""From messages to a prompt, and from a reply's text to its content, reasoning and tool calls."""

from puna.chat.readers import PlainReader, Reader
from puna.chat.replies import Delta, Reply, ToolCall, ToolCallDelta
from puna.chat.template import ChatTemplate, load_template
from puna.chat.turns import Chat, Turn

__all__ = [
    "Chat",
    "ChatTemplate",
    "Delta",
    "PlainReader",
    "Reader",
    "Reply",
    "ToolCall",
    "ToolCallDelta",
    "Turn",
    "load_template",
]
