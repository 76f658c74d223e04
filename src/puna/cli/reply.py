"""Print one reply as it is drawn."""

import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from puna.api import Completion, Model, Stream
from puna.cli.messages import printable, say


@dataclass(frozen=True)
class Replier:
    model: Model
    options: Mapping[str, Any]
    system: str | None
    raw: bool
    stats: bool

    def opening(self) -> list[dict[str, str]]:
        return [] if self.system is None else [{"role": "system", "content": self.system}]

    def reply(self, earlier: list[dict[str, str]], text: str) -> tuple[Completion, bool]:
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
            prompt = text if self.raw else [*earlier, {"role": "user", "content": text}]
            with self.model.stream(prompt, **self.options) as stream:
                if interrupted:
                    stream.cancel()
                for piece in stream:
                    print(printable(piece, keep="\n\t") if sys.stdout.isatty() else piece, end="", flush=True)
                print(flush=True)
                completion = stream.result()
        finally:
            signal.signal(signal.SIGINT, usual)
        self._remark_on(completion)
        return completion, interrupted

    def _remark_on(self, completion: Completion) -> None:
        usage, stats = completion.usage, self.model.stats
        if completion.finish_reason == "length" and usage.generated_tokens != self.options.get("max_tokens"):
            say(f"warning: the reply was cut short, as it filled the context of {self.model.context} tokens")
        if self.stats:
            computed = _rate(usage.prompt_tokens - usage.cached_tokens, usage.prompt_seconds)
            # The first token comes out of the prompt's last step.
            drawn = _rate(usage.generated_tokens - 1, usage.generation_seconds)
            say(f"load    {stats.load_seconds:.2f} s")
            say(f"prompt  {usage.prompt_tokens} tokens, {usage.cached_tokens} cached, {computed}")
            say(f"reply   {usage.generated_tokens} tokens, {drawn}, seed {completion.seed}")
            say(f"steps   {stats.steps}, {stats.plans_reused} on a reused plan")


def _rate(tokens: int, seconds: float) -> str:
    return f"{seconds:.2f} s" + (f", {tokens / seconds:.1f} tokens/s" if tokens > 0 and seconds > 0 else "")
