"""A model's running totals."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class Stats:
    """Counts and timings since the model was loaded."""

    load_seconds: float = 0.0
    step_seconds: float = 0.0
    steps: int = 0
    plans_reused: int = 0  # Steps that ran an earlier step's plan. One plan serves batches of every shape.
    prompt_tokens: int = 0
    cached_tokens: int = 0  # Those of the prompts' tokens that the cache already held.
    generated_tokens: int = 0
    drafted_tokens: int = 0  # Guessed ahead, by lookup or a draft model.
    accepted_tokens: int = 0  # Those guesses that were right.
    preemptions: int = 0
