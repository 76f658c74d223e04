"""Models that write by filling in masks, and how their publishers read them."""

from dataclasses import dataclass

from puna.errors import ModelFileError
from puna.models.source import Source


@dataclass(frozen=True, kw_only=True)
class Masking:
    token: int
    shift: int  # The logits for a place are in the row so far before it.
    block_length: int | None  # By default. With none, the schedule is of timesteps.
    judges_after_samplers: bool  # Otherwise, confidence is from the model's own probabilities.


def read_masking(source: Source, vocabulary_size: int) -> Masking | None:
    if source.architecture not in ("dream", "llada"):
        return None
    token = source.metadata.integer(key := "tokenizer.ggml.mask_token_id")
    if not 0 <= token < vocabulary_size:
        raise ModelFileError(f"{key} is {token}, but the vocabulary has {vocabulary_size} tokens")
    is_dream = source.architecture == "dream"  # It was first trained to give each token's next one.
    return Masking(
        token=token,
        shift=int(source.metadata.flag("diffusion.shift_logits", is_dream)),
        block_length=None if is_dream else 32,
        judges_after_samplers=is_dream,
    )
