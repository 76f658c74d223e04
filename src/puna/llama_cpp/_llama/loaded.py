"""Loading a model, and all that needs only its file."""

import os
import sys
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from puna.backends.cpu.machine import default_threads
from puna.llama_cpp._calls import constants
from puna.llama_cpp._calls.handles import ContextHandle, ModelHandle
from puna.llama_cpp._calls.metadata import listed
from puna.llama_cpp._llama import internals, parameters
from puna.llama_cpp._llama.arguments import passed
from puna.llama_cpp._llama.evaluated import Evaluated
from puna.llama_cpp._llama.refusals import RefusedError, refusals
from puna.llama_cpp.llama_cache import BaseLlamaCache
from puna.llama_cpp.llama_speculative import LlamaDraftModel
from puna.llama_cpp.llama_tokenizer import BaseLlamaTokenizer, LlamaTokenizer
from puna.models.network import POOLINGS

if TYPE_CHECKING:
    from puna.llama_cpp._chat.registry import LlamaChatCompletionHandler


class Loaded:
    def __init__(
        self, model_path: str, *,
        n_gpu_layers: int = 0, split_mode: int = constants.LLAMA_SPLIT_MODE_LAYER, main_gpu: int = 0,
        tensor_split: list[float] | None = None, vocab_only: bool = False, use_mmap: bool = True,
        use_mlock: bool = False, kv_overrides: dict[str, bool | int | float | str] | None = None,
        seed: int = constants.LLAMA_DEFAULT_SEED, n_ctx: int = 512, n_batch: int = 512, n_ubatch: int = 512,
        n_threads: int | None = None, n_threads_batch: int | None = None,
        rope_scaling_type: int | None = constants.LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED,
        pooling_type: int = constants.LLAMA_POOLING_TYPE_UNSPECIFIED,
        attention_type: int = constants.LLAMA_ATTENTION_TYPE_UNSPECIFIED,
        rope_freq_base: float = 0.0, rope_freq_scale: float = 0.0, yarn_ext_factor: float = -1.0,
        yarn_attn_factor: float = 1.0, yarn_beta_fast: float = 32.0, yarn_beta_slow: float = 1.0,
        yarn_orig_ctx: int = 0, logits_all: bool = False, embedding: bool = False, offload_kqv: bool = True,
        flash_attn: bool = False, op_offload: bool | None = None, swa_full: bool | None = None,
        no_perf: bool = False, last_n_tokens_size: int = 64,
        lora_base: str | None = None, lora_scale: float = 1.0, lora_path: str | None = None,
        numa: bool | int = False, chat_format: str | None = None,
        chat_handler: "LlamaChatCompletionHandler | None" = None, draft_model: LlamaDraftModel | None = None,
        tokenizer: BaseLlamaTokenizer | None = None, type_k: int | None = None, type_v: int | None = None,
        spm_infill: bool = False, verbose: bool = True, **kwargs: Any,
    ) -> None:  # fmt: skip
        """Keywords that it does not know are ignored, since libraries pass those of many versions."""
        self._arguments = passed(locals())
        self._arguments |= self._arguments.pop("kwargs")
        self.model_path, self.verbose, self.spm_infill = os.fspath(model_path), verbose, spm_infill
        self.lora_base, self.lora_scale, self.lora_path = lora_base, lora_scale, lora_path
        self.numa, self.tensor_split, self.kv_overrides = numa, tensor_split, kv_overrides
        self.draft_model, self.last_n_tokens_size = draft_model, last_n_tokens_size
        self.cache: BaseLlamaCache | None = None
        self._load()
        self.set_seed(seed)
        self.tokenizer_ = tokenizer or LlamaTokenizer(self)
        self.chat_format, self.chat_handler = chat_format, chat_handler
        if chat_format is None and chat_handler is None:
            has_template = "tokenizer.chat_template" in self.model.metadata
            self.chat_format = "chat_template.default" if has_template else "llama-2"
        self._tell(
            f"Puna loaded {self.model_path}, with n_ctx={self.n_ctx()} and chat_format={self.chat_format}"
        )

    @refusals()
    def _load(self) -> None:
        if not Path(self.model_path).exists():
            raise RefusedError(f"Model path does not exist: {self.model_path}")
        self.model_params = parameters.model_params(self._arguments)
        self.context_params = params = parameters.context_params(self._arguments)
        self.model = ModelHandle(self.model_path, self.model_params, self.kv_overrides or {})
        lora = [(Path(self.lora_path), self.lora_scale)] if self.lora_path else []
        self.ctx = ContextHandle(self.model, params, lora)
        self._model, self._ctx = internals.model_members(self.model), internals.context_members(self.ctx)
        weakref.finalize(self, self.ctx.close)  # A finished reply and its context refer to each other.
        params.n_ctx = params.n_ctx or self.ctx.n_ctx
        self.n_batch: int = min(params.n_batch, params.n_ctx)
        self.n_threads: int = params.n_threads or default_threads()
        self.n_threads_batch: int = self._arguments["n_threads_batch"] or self.n_threads
        self._evaluated = Evaluated(self.ctx, self.n_batch, bool(self._arguments["logits_all"]))

    def close(self) -> None:
        """Free the model's memory and threads now. Dropping it does so too."""
        self.ctx.close()
        self.model.close()

    def set_seed(self, seed: int) -> None:
        """With -1, each reply gets a fresh seed."""
        self._seed = constants.LLAMA_DEFAULT_SEED if seed in (None, -1) else int(seed) % 2**32

    def set_cache(self, cache: BaseLlamaCache | None) -> None:
        self.cache = cache

    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = False) -> list[int]:
        return self.tokenizer_.tokenize(text, add_bos, special)

    def detokenize(
        self, tokens: list[int], prev_tokens: list[int] | None = None, special: bool = False
    ) -> bytes:
        return self.tokenizer_.detokenize(tokens, prev_tokens=prev_tokens, special=special)

    def tokenizer(self) -> LlamaTokenizer:
        return LlamaTokenizer(self)

    @cached_property
    def metadata(self) -> dict[str, str]:
        """The file's keys as text, but for its lists."""
        return listed(self.model.metadata)

    def n_ctx(self) -> int:
        return self.ctx.n_ctx

    def n_embd(self) -> int:
        return int(self.model.setting("embedding_length"))

    def n_vocab(self) -> int:
        return self.model.prompts.vocabulary_size

    def pooling_type(self) -> int:
        return POOLINGS.index(self.ctx.pooling)

    def token_bos(self) -> int:
        return _or_null(self.ctx.model.special_tokens.bos)

    def token_eos(self) -> int:
        return _or_null(self.ctx.model.special_tokens.eos)

    def token_nl(self) -> int:
        return _or_null(self.ctx.model.special_tokens.newline)

    def _tell(self, news: str) -> None:
        if self.verbose:
            print(news, file=sys.stderr)


def _or_null(token: int | None) -> int:
    return -1 if token is None else token
