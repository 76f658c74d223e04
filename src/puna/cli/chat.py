"""A conversation on the terminal."""

import logging
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.output import create_output

from puna.cli.messages import say
from puna.cli.reply import Replier
from puna.errors import InputError, PromptTooLongError, TemplateError
from puna.paths import cache_folder

logger = logging.getLogger(__name__)


def chat(replier: Replier) -> None:
    # With stdout redirected, the editor draws on stderr, and the file gets only the replies.
    editor = PromptSession[str]("> ", history=_history(), output=create_output(always_prefer_tty=True))
    say("Ctrl-C stops a reply, /clear forgets the conversation, and /exit or Ctrl-D leaves.")
    if replier.raw:
        say("With no chat template in use, each line is continued on its own.")
    messages = replier.opening()
    while True:
        try:
            line = editor.prompt()
            if line.strip() == "/exit":
                return
            if line.strip() == "/clear":
                messages = replier.opening()
            elif line.strip():
                messages = _after_turn(replier, messages, line)
                say("")
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        except (InputError, TemplateError) as error:
            say(f"error: {error}" + ("; /clear starts afresh" if messages != replier.opening() else ""))


def _after_turn(replier: Replier, messages: list[dict[str, Any]], line: str) -> list[dict[str, Any]]:
    opening, earlier = replier.opening(), messages
    while True:
        try:
            completion, _ = replier.reply(replier.prompt(earlier, line))
            break
        except PromptTooLongError:
            if not replier.options["context_shift"] or earlier == opening:
                raise
            earlier = opening + earlier[len(opening) + 2 :]
    if forgotten := (len(messages) - len(earlier)) // 2:
        say(f"warning: the context was full, so the oldest turns are forgotten: {forgotten}")
    if not completion.text:  # A question that got no answer is as good as not asked.
        return earlier
    answer = (replier.prefill or "") + completion.text
    return [*earlier, {"role": "user", "content": line}, {"role": "assistant", "content": answer}]


def _history() -> History:
    path = cache_folder() / "history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # What people type is private.
    except OSError as error:
        logger.warning("what you type will not be kept: %s", error)
        return InMemoryHistory()
    return FileHistory(path)
