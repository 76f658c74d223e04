"""A reply's speed, in llama-server's words."""

from puna.api import Usage
from puna.protocol.endpoint import Json


def timings(usage: Usage) -> Json:
    computed, generated = usage.prompt_tokens - usage.cached_tokens, usage.generated_tokens
    guesses = {"draft_n": usage.drafted_tokens, "draft_n_accepted": usage.accepted_tokens}
    return {
        "cache_n": usage.cached_tokens,
        **_phase("prompt", computed, computed, usage.prompt_seconds),
        # The prompt's last step gives the first token.
        **_phase("predicted", generated, generated - 1, usage.generation_seconds),
        **(guesses if usage.drafted_tokens else {}),
    }


def _phase(name: str, count: int, timed: int, seconds: float) -> Json:
    is_timed = timed > 0 and seconds > 0
    return {
        f"{name}_n": count,
        f"{name}_ms": seconds * 1000,
        f"{name}_per_token_ms": seconds * 1000 / timed if is_timed else 0.0,
        f"{name}_per_second": timed / seconds if is_timed else 0.0,
    }
