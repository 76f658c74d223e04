"""Making a context, its settings, and its timings."""

import logging
from collections.abc import Callable
from typing import Any

from puna.errors import UnsupportedError
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.handles import ContextHandle, ModelHandle
from puna.llama_cpp._calls.structures import llama_context_params
from puna.llama_cpp._calls.system import show
from puna.models.network import POOLINGS

logger = logging.getLogger(__name__)


@call
@on_failure(None)
def llama_init_from_model(model: ModelHandle, params: llama_context_params) -> ContextHandle | None:
    return ContextHandle(model, params)


def llama_free(ctx: ContextHandle | None) -> None:
    if ctx is not None:
        ctx.close()


def _fact(read: Callable[[ContextHandle], Any]) -> Callable[..., Any]:
    @call
    def fact(ctx: ContextHandle) -> Any:
        return read(ctx)

    return fact


def _batch_size(ctx: ContextHandle) -> int:
    return int(min(ctx.params.n_batch, ctx.params.n_ctx or ctx.n_ctx) if ctx.causal else ctx.params.n_batch)


llama_new_context_with_model = llama_init_from_model
llama_get_model = _fact(lambda ctx: ctx.source)
llama_get_memory = _fact(lambda ctx: ctx)
llama_n_ctx = llama_n_ctx_seq = _fact(lambda ctx: ctx.n_ctx)
llama_n_batch = _fact(_batch_size)
llama_n_ubatch = _fact(lambda ctx: min(_batch_size(ctx), ctx.params.n_ubatch or ctx.params.n_batch))
llama_n_seq_max = _fact(lambda ctx: max(ctx.params.n_seq_max, 1))
llama_n_threads = llama_n_threads_batch = _fact(lambda ctx: ctx.params.n_threads)
llama_pooling_type = _fact(lambda ctx: POOLINGS.index(ctx.pooling))
llama_get_causal_attn = llama_memory_can_shift = _fact(lambda ctx: ctx.causal)
llama_synchronize = _fact(lambda ctx: None)  # A batch is finished when its call returns.


@call
def llama_set_n_threads(ctx: ContextHandle, n_threads: int, n_threads_batch: int) -> None:
    if n_threads != ctx.params.n_threads:
        logger.warning("Ignoring llama_set_n_threads: a context keeps the threads that it was made with")


@call
def llama_set_embeddings(ctx: ContextHandle, embeddings: bool) -> None:
    ctx.embeddings = embeddings


@call
def llama_set_causal_attn(ctx: ContextHandle, causal_attn: bool) -> None:
    if causal_attn != ctx.causal:
        raise UnsupportedError("Puna does not support attention other than the model's own")


@call
def llama_perf_context_print(ctx: ContextHandle) -> None:
    now, before = ctx.model.stats, ctx.stats_at_reset
    milliseconds, steps = 1000 * (now.step_seconds - before.step_seconds), now.steps - before.steps
    show(f"load time = {1000 * now.load_seconds:.2f} ms, eval time = {milliseconds:.2f} ms / {steps} steps")


@call
def llama_perf_context_reset(ctx: ContextHandle) -> None:
    ctx.stats_at_reset = ctx.model.stats


llama_print_timings, llama_reset_timings = llama_perf_context_print, llama_perf_context_reset
