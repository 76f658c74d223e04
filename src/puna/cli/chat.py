"""A conversation on the terminal."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.output import create_output

from puna.api import Completion
from puna.cli.messages import say
from puna.cli.reply import Replier
from puna.errors import InputError, PromptTooLongError, TemplateError
from puna.paths import cache_folder

logger = logging.getLogger(__name__)

Messages = list[dict[str, Any]]


def chat(replier: Replier) -> None:
    # With stdout redirected, the editor draws on stderr, and the file gets only the replies.
    editor = PromptSession[str](history=_history(), output=create_output(always_prefer_tty=True))
    say("Ctrl-C stops a reply, /clear forgets the conversation, and /exit or Ctrl-D leaves.")
    if replier.raw:
        say("With no chat template in use, each line is continued on its own.")
    messages = replier.opening()
    while True:
        try:
            line = editor.prompt("> ")
            if line.strip() == "/exit":
                return
            if line.strip() == "/clear":
                messages = replier.opening()
            elif line.strip():
                messages = _after_turn(replier, messages, line, editor.prompt)
                say("")
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        except (InputError, TemplateError) as error:
            say(f"error: {error}" + ("; /clear starts afresh" if messages != replier.opening() else ""))


def _after_turn(replier: Replier, earlier: Messages, line: str, ask: Callable[[str], str]) -> Messages:
    """A turn goes on for as long as the model calls tools, whose results the user types."""
    turn: Messages = [{"role": "user", "content": line}]
    while True:
        earlier, completion = _fitted_reply(replier, earlier, turn)
        if completion.finish_reason != "tool_calls":
            break
        turn.append(_message(completion, replier.prefill) | {"tool_calls": completion.message["tool_calls"]})
        for call in completion.tool_calls:
            turn.append({"role": "tool", "tool_call_id": call.id, "content": ask(f"result of {call.name}> ")})
        # The prefill and a demand for a call have been met, and the model must be free to answer.
        options = {**replier.options, "continue_final_message": False, "tool_choice": "auto"}
        replier = replace(replier, prefill=None, options=options)
    if not completion.text:  # A question that got no answer is as good as not asked.
        return earlier
    return [*earlier, *turn, _message(completion, replier.prefill)]


def _fitted_reply(replier: Replier, earlier: Messages, turn: Messages) -> tuple[Messages, Completion]:
    """Also gives the earlier messages that there was room for."""
    opening = replier.opening()
    starts = [at for at, message in enumerate(earlier) if message["role"] == "user"]
    for forgotten, start in enumerate([*starts, len(earlier)]):
        kept = opening + earlier[start:]
        try:
            completion, _ = replier.reply(replier.prompt_for([*kept, *turn]))
        except PromptTooLongError:
            if not replier.options["context_shift"] or kept == opening:
                raise
        else:
            if forgotten:
                say(f"warning: the context was full, so the oldest turns are forgotten: {forgotten}")
            break
    return kept, completion


def _message(completion: Completion, prefill: str | None) -> dict[str, Any]:
    """A prefill that led to reasoning had opened a thought, so it is no part of the answer."""
    begun = "" if completion.reasoning else prefill or ""
    return {"role": "assistant", "content": begun + completion.text}


def _history() -> History:
    path = cache_folder() / "history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # What people type is private.
    except OSError as error:
        logger.warning("what you type will not be kept: %s", error)
        return InMemoryHistory()
    return FileHistory(path)
