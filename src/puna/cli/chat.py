"""A conversation on the terminal."""

import logging

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.output import create_output

from puna.cli.messages import say
from puna.cli.reply import Replier
from puna.errors import InputError, TemplateError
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
                completion, _ = replier.reply(messages, line)
                if completion.text:  # A question that got no answer is as good as not asked.
                    messages += [
                        {"role": "user", "content": line},
                        {"role": "assistant", "content": completion.text},
                    ]
                say("")
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        except (InputError, TemplateError) as error:
            say(f"error: {error}" + ("; /clear starts afresh" if messages != replier.opening() else ""))


def _history() -> History:
    path = cache_folder() / "history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # What people type is private.
    except OSError as error:
        logger.warning("what you type will not be kept: %s", error)
        return InMemoryHistory()
    return FileHistory(path)
