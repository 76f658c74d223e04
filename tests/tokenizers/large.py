"""A full-sized vocabulary of each type that has no published file at hand, as the keys of a GGUF file."""

from functools import cache
from pathlib import Path

import numpy as np

from puna.convert.checkpoint import Checkpoint
from puna.convert.vocabulary import vocabulary_metadata
from puna.tokenizers.vocabulary import TokenType
from tests.tokenizers.samples import prefixed, published, published_metadata


def converted(repository, tokenizer_file="tokenizer.json", saved_as="tokenizer.json"):
    """A publisher's tokenizer, through Puna's converter. This downloads it."""
    from huggingface_hub import hf_hub_download

    names = {"config.json": "config.json", "tokenizer_config.json": "tokenizer_config.json"}
    names[saved_as] = tokenizer_file
    files = {name: Path(hf_hub_download(repository, source)) for name, source in names.items()}
    checkpoint = Checkpoint(repository, files)
    return vocabulary_metadata(checkpoint, checkpoint.config.integer("vocab_size"))


@cache
def large_rwkv():
    """GPT-2's tokens, written as RWKV writes its own."""
    texts = [repr(piece)[2:-1] for piece in published("gpt-2").pieces()[:-1]]
    types = np.array([TokenType.CONTROL] + [TokenType.NORMAL] * len(texts), np.int32)
    return prefixed(model="rwkv", tokens=["<s>", *texts], token_type=types, bos_token_id=0, eos_token_id=0)


@cache
def large_plamo():
    """Llama 2's tokens, with scores so coarse that paths often tie."""
    source = published_metadata("llama-spm")
    texts = [text.replace("▁", " ") for text in source["tokenizer.ggml.tokens"]]
    scores = np.random.default_rng(0).integers(-40, -20, len(texts)).astype(np.float32) * 0.3
    return prefixed(
        model="plamo2", tokens=texts, token_type=source["tokenizer.ggml.token_type"], scores=scores
    )
