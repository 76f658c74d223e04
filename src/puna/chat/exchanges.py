"""A finished reply, as the tokens that a model would have had to write after its prompt."""

from collections.abc import Mapping
from typing import Any

from puna.chat.messages import Message, checked_messages
from puna.chat.origin import Marked, joined, own
from puna.chat.prompting import Prompter, Tools
from puna.chat.template import Messages
from puna.chat.thinking import Start
from puna.errors import InputError, TemplateError
from puna.tokenizers import Tokenizer


def exchange(
    prompter: Prompter, tokenizer: Tokenizer, messages: Messages, tools: Tools, variables: Mapping[str, Any]
) -> tuple[list[int], list[int]]:
    """The prompt for the last message, and that message up to and with the token that ends it."""
    earlier, last = messages[:-1], checked_messages(messages)[-1]
    prompt, start = prompter.prompt(earlier, tools, variables, continuing=False)
    finished = [*earlier, last | {"content": last["content"] or None}]  # Some write calls only beside null.
    whole, _ = prompter.prompt(
        finished, tools, {**variables, "add_generation_prompt": False}, continuing=False
    )
    calls = last.get("tool_calls") or ()
    if len(calls) > 1 and prompter.support.dialect.separator is None:
        raise InputError("this model makes one call in a reply, so give each call a message of its own")
    if not whole.startswith(prompt):
        whole = joined([prompt, _reply_apart(prompter, tokenizer, prompt, start, whole, last)])
    signs = [call.get("function", call)["name"] for call in calls] or last["content"].split()[-1:]
    if not all(sign in whole[len(prompt) :] for sign in signs):
        raise TemplateError(f"the chat template leaves out the {'calls' if calls else 'text'} of a reply")
    given = prompter.template.tokenize(prompt)
    return given, _ended(_after(given, prompter.template.tokenize(whole), tokenizer), tokenizer, bool(calls))


def _ended(reply: list[int], tokenizer: Tokenizer, has_calls: bool) -> list[int]:
    for at, token in enumerate(reply):
        if token in tokenizer.end_tokens:
            return reply[: at + 1]
    # In some templates only the next message's header ends a reply.
    for ending in (tokenizer.special.eom if has_calls else None, tokenizer.special.eot, tokenizer.eos):
        if ending is not None:
            return [*reply, ending]
    raise TemplateError("the model has no token that ends a reply")


def _reply_apart(
    prompter: Prompter, tokenizer: Tokenizer, prompt: Marked, start: Start, whole: Marked, message: Message
) -> str:
    """For a template that writes the past otherwise than a prompt: the reply is what follows its header."""
    if not (thinking := prompter.thinking) or start is Start.UNDECIDED:
        return _after_header(prompter, tokenizer, prompt, whole)
    # The prompt ends in a thought, open or closed, which the past may lack.
    end = prompt.rfind(thinking.opening if thinking.opening in prompt else thinking.closing)
    reply = _after_header(prompter, tokenizer, prompt[:end], whole)
    if (closing := reply.find(thinking.closing)) >= 0 and reply.is_own(closing, closing + 1):
        reply = _stripped(reply[closing + len(thinking.closing) :])
    if start is not Start.THOUGHT:
        return reply
    inline = message["content"].rpartition(thinking.closing)[0].strip().removeprefix(thinking.opening)
    thought = str(message.get("reasoning_content") or message.get("reasoning") or inline).strip()
    return joined([thought, own(f"\n{thinking.closing}\n\n"), reply])


def _after_header(prompter: Prompter, tokenizer: Tokenizer, prompt: Marked, whole: Marked) -> Marked:
    """The header is the template's own text at the end of the prompt, from its last control token."""
    header = prompt[prompt.marks.rfind(0) + 1 :]
    controls = [each for each in prompter.template.tokenize(header) if tokenizer.is_control(each)]
    opening = tokenizer.decode(controls[-1:], special=True)
    text = header[max(header.rfind(opening), 0) if opening else 0 :].strip()
    found = whole.rfind(text)
    while found >= 0 and not whole.is_own(found, found + len(text)):
        found = whole.rfind(text, 0, found)
    if not text or found < 0:
        raise TemplateError("the chat template opens a past reply otherwise than a new one")
    return _stripped(whole[found + len(text) :])


def _stripped(text: Marked) -> Marked:
    return text[len(text) - len(text.lstrip()) :]


def _after(prompt: list[int], whole: list[int], tokenizer: Tokenizer) -> list[int]:
    """A token of `whole` may span the prompt's end. The model could write only the rest of it."""
    at = next((at for at, token in enumerate(prompt) if whole[at : at + 1] != [token]), len(prompt))
    pieces = tokenizer.pieces()
    given, spanning = b"".join(pieces[token] for token in prompt[at:]), b""
    while len(spanning) < len(given) and at < len(whole):
        spanning += pieces[whole[at]]
        at += 1
    rest, spelt = spanning[len(given) :], []
    while rest:
        fitting = [token for token, piece in enumerate(pieces) if piece and rest.startswith(piece)]
        if not fitting:
            raise InputError("the vocabulary cannot spell the start of the reply apart from its prompt")
        # Of equal lengths the last wins, since tokens for bare bytes come early.
        spelt.append(max(reversed(fitting), key=lambda token: len(pieces[token])))
        rest = rest[len(pieces[spelt[-1]]) :]
    return spelt + whole[at:]
