"""The members of a `Llama`'s `_model` and `_ctx` that many programs use, private though they are."""

from functools import partial
from types import SimpleNamespace

from puna.llama_cpp import llama_cpp as calls
from puna.llama_cpp._calls.handles import ContextHandle, ModelHandle


def model_members(model: ModelHandle) -> SimpleNamespace:
    return SimpleNamespace(
        model=model,
        vocab=model,
        token_get_text=lambda token: calls.llama_vocab_get_text(model, token).decode(errors="replace"),
        add_bos_token=partial(calls.llama_vocab_get_add_bos, model),
        n_ctx_train=partial(calls.llama_model_n_ctx_train, model),
    )


def context_members(context: ContextHandle) -> SimpleNamespace:
    return SimpleNamespace(
        ctx=context,
        get_logits=partial(calls.llama_get_logits, context),
        kv_cache_clear=partial(calls.llama_memory_clear, context),
        kv_cache_seq_rm=partial(calls.llama_memory_seq_rm, context),
    )
