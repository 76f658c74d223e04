"""From a conversation to examples, in which each reply follows the very prompt that inference would give."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from puna.chat import Chat
from puna.chat.messages import KNOWN_ROLES, Message, checked_messages
from puna.errors import InputError
from puna.options.chat import ChatOptions
from puna.workshop.finetuning.examples import Example


def conversation_examples(fields: Mapping[str, Any], chat: Chat) -> Iterator[Example]:
    """Replies share an example unless the template rewrites the past, as those that drop reasoning do."""
    options = ChatOptions(tools=fields.get("tools"), chat_template_kwargs=fields.get("chat_template_kwargs"))
    messages = fields["messages"]
    replies = [at for at, message in enumerate(checked_messages(messages)) if _is_learnt(message, at)]
    if not replies:
        raise InputError("the conversation has no assistant's message to learn from")
    tokens: list[int] = []
    learnt: list[bool] = []
    for at in replies:
        prompt, reply = chat.exchange(messages[: at + 1], options)
        if prompt[: len(tokens)] != tokens:
            yield Example.of(tokens, learnt)
            learnt = []
        tokens = prompt + reply
        learnt += [False] * (len(prompt) - len(learnt)) + [True] * len(reply)
    yield Example.of(tokens, learnt)


def _is_learnt(message: Message, at: int) -> bool:
    """Stricter than inference, where a slip spoils one reply and not the model."""
    role, weight, calls = message["role"], message.get("weight", 1), message.get("tool_calls")
    if role not in KNOWN_ROLES:
        raise InputError(f"messages[{at}] has the role {role!r:.40}; use system, user, assistant or tool")
    if weight not in (0, 1):
        raise InputError(f"messages[{at}].weight must be 0 or 1, not {weight!r:.40}")
    if not (calls or message["content"].strip() or role in ("system", "tool")):
        raise InputError(f"messages[{at}] has no content")
    if role != "assistant" or not weight:
        return False
    if at == 0:
        raise InputError("messages[0] is a reply to nothing; to keep it unlearnt, give it a weight of 0")
    if isinstance(calls, list) and any(map(_has_broken_arguments, calls)):
        raise InputError(f"messages[{at}] has a call whose arguments are not a JSON object")
    return True


def _has_broken_arguments(call: Any) -> bool:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(arguments := function.get("arguments"), str)):
        return False  # The chat layer checks the other shapes.
    try:
        return not isinstance(json.loads(arguments or "{}"), dict)
    except (ValueError, RecursionError):
        return True
