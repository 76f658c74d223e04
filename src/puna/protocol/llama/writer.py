"""One reply of `/completion`, in chunks and whole."""

from dataclasses import replace

from puna.api import Completion, Logprob, Usage
from puna.api.results import Update
from puna.protocol.endpoint import Json
from puna.protocol.llama.line_limits import LineLimits
from puna.protocol.openai.choices import token_odds
from puna.protocol.timings import timings


class Writer:
    """If it `is_mute`, it tells of the prompt, and not of what was drawn."""

    def __init__(self, limits: LineLimits, is_mute: bool) -> None:
        self.limits, self._is_mute = limits, is_mute
        self._content = ""
        self._tokens: list[int] = []
        self._logprobs: list[Logprob] = []

    def chunk(self, update: Update, *, is_timed: bool) -> Json:
        if self._is_mute or self.limits.reached:
            update = replace(update, deltas=[], tokens=[], logprobs=[])
        text = "".join(delta.content for delta in update.deltas)
        text = self.limits.admit(text, update.usage.generation_seconds)
        self._content += text
        self._tokens += update.tokens
        self._logprobs += update.logprobs
        return {
            **self._heading(update.index, update.usage),
            "content": text,
            "tokens": update.tokens,
            "stop": False,
            **_probabilities(update.logprobs),
            **({"timings": timings(update.usage)} if is_timed else {}),
        }

    def whole(self, has_tokens: bool) -> Json:
        tokens = self._tokens if has_tokens else []
        return {"content": self._content, "tokens": tokens, **_probabilities(self._logprobs)}

    def result(self, index: int, completion: Completion) -> Json:
        usage = replace(completion.usage, generated_tokens=0) if self._is_mute else completion.usage
        has_stopped = completion.finish_reason == "stop" and not (self._is_mute or self.limits.reached)
        word = completion.stop_string if has_stopped else None
        return {
            **self._heading(index, usage),
            "stop": True,
            "stop_type": "word" if word else "eos" if has_stopped else "limit",
            "stopping_word": word or "",
            "has_new_line": "\n" in self._content,
            # What the cache holds afterwards. The last token is never read.
            "tokens_cached": usage.prompt_tokens + max(usage.generated_tokens - 1, 0),
            "timings": timings(usage),
        }

    def _heading(self, index: int, usage: Usage) -> Json:
        return {
            "index": index,
            "id_slot": 0,
            "tokens_predicted": len(self._tokens),
            "tokens_evaluated": usage.prompt_tokens,
        }


def _probabilities(entries: list[Logprob]) -> Json:
    return {"completion_probabilities": list(map(token_odds, entries))} if entries else {}
