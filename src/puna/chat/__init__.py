"""From messages to a prompt, through the chat template in a model's own file."""

from puna.chat.template import ChatTemplate, load_template

__all__ = ["ChatTemplate", "load_template"]
