"""Print one reply as it is drawn."""

import json
import signal
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, TextIO

from puna.api import Completion, Model, Stream
from puna.api.prompts import Prompt
from puna.cli.messages import printable, say


@dataclass(frozen=True)
class Replier:
    model: Model
    options: Mapping[str, Any]
    system: str | None
    prefill: str | None
    raw: bool
    as_json: bool
    stats: bool
    visual: bool = False

    def opening(self) -> list[dict[str, Any]]:
        return [] if self.system is None else [{"role": "system", "content": self.system}]

    def prompt(self, earlier: list[dict[str, Any]], text: str) -> Prompt:
        return self.prompt_for([*earlier, {"role": "user", "content": text}])

    def prompt_for(self, messages: list[dict[str, Any]]) -> Prompt:
        begun = [] if self.prefill is None else [{"role": "assistant", "content": self.prefill}]
        return str(messages[-1]["content"]) if self.raw else [*messages, *begun]

    def reply(self, prompt: Prompt) -> tuple[Completion, bool]:
        """Gives the reply, and whether Ctrl-C ended it."""
        stream: Stream | None = None
        interrupted = False

        # KeyboardInterrupt could strike in the middle of a step. This lets the step finish.
        def interrupt(*_: object) -> None:
            nonlocal interrupted
            interrupted = True
            if stream is not None:
                stream.cancel()

        usual = signal.signal(signal.SIGINT, interrupt)
        try:
            with self.model.stream(prompt, **self.options) as stream:
                if interrupted:
                    stream.cancel()
                if self.visual:
                    from puna.cli.visual import show_filling

                    show_filling(stream)
                completion = _print_json(stream) if self.as_json else _print_text(stream)
        finally:
            signal.signal(signal.SIGINT, usual)
        self._remark_on(completion)
        return completion, interrupted

    def _remark_on(self, completion: Completion) -> None:
        usage, stats = completion.usage, self.model.stats
        if completion.finish_reason == "length" and usage.generated_tokens != self.options.get("max_tokens"):
            filled = f"the context of {self.model.context} tokens"
            if usage.prompt_tokens + usage.generated_tokens < self.model.context:  # It was diffused.
                filled = f"its {usage.generated_tokens} places; -n gives it more"
            say(f"warning: the reply was cut short, as it filled {filled}")
        if self.stats:
            computed = _rate(usage.prompt_tokens - usage.cached_tokens, usage.prompt_seconds)
            # The first token comes out of the prompt's last step.
            drawn = _rate(usage.generated_tokens - 1, usage.generation_seconds)
            say(f"load    {stats.load_seconds:.2f} s")
            say(f"prompt  {usage.prompt_tokens} tokens, {usage.cached_tokens} cached, {computed}")
            say(f"reply   {usage.generated_tokens} tokens, {drawn}, seed {completion.seed}")
            if usage.drafted_tokens:
                say(f"guesses {usage.drafted_tokens} tokens, {usage.accepted_tokens} right")
            say(f"steps   {stats.steps}, {stats.plans_reused} on a reused plan")


def _print_text(stream: Stream) -> Completion:
    """Reasoning goes to stderr, so that stdout has only the answer. A tool call is a line of JSON."""
    reasons = False
    for delta in stream.deltas():
        if reasons and not delta.reasoning:
            _write("\n\n", sys.stderr)
        reasons = bool(delta.reasoning)
        _write(delta.reasoning or delta.content, sys.stderr if reasons else sys.stdout)
    completion = stream.result()
    if completion.text or not completion.tool_calls:
        _write("\n", sys.stdout)
    for call in completion.tool_calls:
        _write(json.dumps(asdict(call), ensure_ascii=False) + "\n", sys.stdout)
    return completion


def _write(text: str, file: TextIO) -> None:
    print(printable(text, keep="\n\t") if file.isatty() else text, end="", file=file, flush=True)


def _print_json(stream: Stream) -> Completion:
    completion = stream.result()
    print(json.dumps(asdict(completion), default=list), flush=True)  # A token's bytes become numbers.
    return completion


def _rate(tokens: int, seconds: float) -> str:
    return f"{seconds:.2f} s" + (f", {tokens / seconds:.1f} tokens/s" if tokens > 0 and seconds > 0 else "")
