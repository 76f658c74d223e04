"""`Llama`, and the names that programs import from beside it."""

# ruff: noqa: F401, F403

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from puna.llama_cpp import (
    llama_cache,
    llama_chat_format,
    llama_grammar,
    llama_speculative,
    llama_tokenizer,
    llama_types,
)
from puna.llama_cpp._llama.callbacks import *
from puna.llama_cpp._llama.completing import Completing
from puna.llama_cpp._llama.embedding import Embeds
from puna.llama_cpp._llama.state import LlamaState, versioned
from puna.llama_cpp.llama_cache import BaseLlamaCache, LlamaCache, LlamaDiskCache, LlamaRAMCache
from puna.llama_cpp.llama_grammar import LlamaGrammar
from puna.llama_cpp.llama_speculative import LlamaDraftModel
from puna.llama_cpp.llama_tokenizer import BaseLlamaTokenizer, LlamaTokenizer
from puna.llama_cpp.llama_types import *
from puna.memory.history import common_length

_PICKLE_VERSION = 1


class Llama(Completing, Embeds):
    """A loaded model with one context. Any number of threads may use it."""

    @classmethod
    def from_pretrained(
        cls,
        repo_id: str,
        filename: str | None,
        additional_files: list[str] | None = None,
        local_dir: str | os.PathLike[str] | None = None,
        local_dir_use_symlinks: bool | Literal["auto"] = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Download from the Hugging Face Hub. Each name is a pattern that one file must match."""
        from puna.llama_cpp._llama.downloads import download  # The Hub's client is slow to import.

        path, *_ = download(repo_id, [filename or "*.gguf", *(additional_files or [])], local_dir, cache_dir)
        return cls(model_path=path, **kwargs)

    @staticmethod
    def logits_to_logprobs(logits: ArrayLike, axis: int = -1) -> NDArray[np.single]:
        exact = np.asarray(logits, np.float64)
        return np.asarray(exact - np.logaddexp.reduce(exact, axis, keepdims=True), np.single)

    @staticmethod
    def longest_token_prefix(a: Sequence[int], b: Sequence[int]) -> int:
        return common_length(list(a), list(b))

    def __getstate__(self) -> dict[str, Any]:
        """What loads the model again. The tokens that it has read are not part of that."""
        changeable = ("chat_format", "chat_handler", "draft_model", "last_n_tokens_size", "verbose")
        arguments = self._arguments | {name: getattr(self, name) for name in changeable}
        tokenizer = None if type(self.tokenizer_) is LlamaTokenizer else self.tokenizer_
        return {**arguments, "seed": self._seed, "tokenizer": tokenizer, "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Llama.__init__(self, **versioned(state, _PICKLE_VERSION, "the pickled Llama"))


if not TYPE_CHECKING:  # A type checker would take a computed list for an empty one.
    __all__ = [
        *llama_types.__all__,
        *(name for name in dir() if any(word in name.lower() for word in ("llama", "processor", "criteria"))),
    ]
