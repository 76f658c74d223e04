"""The chat, driven through a pseudo-terminal as a person would drive it."""

import json
import os
import re
import select
import subprocess
import sys
from contextlib import contextmanager

import pytest

from puna.paths import cache_folder
from tests.tiny_models import tiny_model, write_gguf

pty = pytest.importorskip("pty")
# Taking the terminal as its own is what makes Ctrl-C a signal for the program.
PROGRAM = "import os; os.login_tty(os.dup(0)); from puna.cli import main; main()"
EDITOR_READY = r"\x1b\[\?2004h"  # The editor asks for bracketed paste each time that it starts reading.
CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"


class Terminal:
    def __init__(self, descriptor):
        self.descriptor, self.unread = descriptor, b""

    def wait_for(self, pattern):
        """Everything shown up to the end of the next match."""
        while not (match := re.search(pattern.encode(), self.unread)):
            assert select.select([self.descriptor], [], [], 60)[0], self.unread
            self.unread += os.read(self.descriptor, 65536)
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown.decode(errors="replace")

    def press(self, keys):
        os.write(self.descriptor, keys.encode())

    def enter(self, line):
        self.press(line + "\r")
        return self.wait_for(EDITOR_READY)


@contextmanager
def chat(*arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    command = [sys.executable, "-c", PROGRAM, "run", *map(str, arguments), "--stats", "--temp", "0"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        try:
            terminal = Terminal(ours)
            terminal.wait_for(EDITOR_READY)
            yield terminal
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def prompt_tokens(shown):
    return int(re.search(r"prompt  (\d+) tokens", shown)[1])


def test_a_conversation_grows_clears_and_survives_a_turn_that_does_not_fit(model_path):
    with chat(model_path, "-n", 4, "-c", 128) as terminal:
        first = prompt_tokens(terminal.enter("hello"))
        assert "the context is 128; /clear" in terminal.enter("x" * 200)
        assert 2 * first <= prompt_tokens(terminal.enter("hello")) < 128
        terminal.press("abandoned" + CTRL_C)
        terminal.wait_for(EDITOR_READY)
        terminal.enter("/clear")
        assert prompt_tokens(terminal.enter("hello")) == first
        terminal.press(CTRL_D)
    assert (cache_folder() / "history").stat().st_mode & 0o777 == 0o600

    with chat(model_path, "-n", 4) as terminal:
        terminal.wait_for(">")
        assert prompt_tokens(terminal.enter(UP)) == first
        terminal.press("/exit\r")


def test_ctrl_c_stops_the_reply_and_not_the_program(tmp_path):
    metadata, tensors = tiny_model(context=100_000)
    # With all logits equal, the first token wins every time, and the reply never ends.
    tensors["output.weight"].data[:] = 0
    metadata["tokenizer.ggml.tokens"] = ["\x1b[2Jagain", *metadata["tokenizer.ggml.tokens"][1:]]
    metadata["tokenizer.ggml.token_type"][0] = 1
    with chat(write_gguf(tmp_path / "endless.gguf", metadata, tensors)) as terminal:
        for _ in range(2):
            terminal.press("go\r")
            assert r"\x1b[2Jagain" in terminal.wait_for("again")
            terminal.press(CTRL_C)
            shown = terminal.wait_for(EDITOR_READY)
            assert int(re.search(r"reply   (\d+) tokens", shown)[1]) < 50_000 and "Traceback" not in shown
        terminal.press("/exit\r")


def test_with_context_shift_a_chat_forgets_its_oldest_turns(model_path):
    with chat(model_path, "-n", 4, "-c", 128, "--context-shift") as terminal:
        shown = "".join(terminal.enter("hello") for _ in range(6))
        assert "oldest turns are forgotten" in shown and "error" not in shown
        terminal.press(CTRL_D)


def test_the_user_gives_a_tools_result_and_the_model_answers(model_path):
    tools = json.dumps([{"type": "function", "function": {"name": "clock"}}])
    flags = ["--tools", tools, "--tool-choice", "clock", "--prefill", "so", "-n", 200]
    with chat(model_path, *flags, "-c", 2048, "--override-kv", "llama.context_length=int:2048") as terminal:
        called = terminal.enter("time?")
        assert '"name": "clock"' in called
        terminal.wait_for("clock>")
        answered = terminal.enter("noon")
        assert '"name": "clock"' not in answered and prompt_tokens(answered) > prompt_tokens(called)
        assert prompt_tokens(terminal.enter("time?")) > prompt_tokens(answered)
        terminal.press(CTRL_D)


def test_a_prefilled_thought_does_not_become_part_of_the_answer(model_path):
    source = "{# <think> #}{% for m in messages %}{{ m.content }}{% endfor %}"
    flags = ["--chat-template", source, "--prefill", "<think>" + "hm " * 30, "--choice", "yes"]
    # These letters are the likeliest in turn, as each is penalized once it has been drawn.
    bias = [f"--logit-bias={5 + ord(letter)}+{900 - 50 * at}" for at, letter in enumerate("A</think>")]
    with chat(model_path, *flags, *bias, "--presence-penalty", 1000, "--repeat-last-n", 9) as terminal:
        first = terminal.enter("a")
        assert "yes" in first
        assert prompt_tokens(terminal.enter("a")) < prompt_tokens(first) + 10
        terminal.press(CTRL_D)
