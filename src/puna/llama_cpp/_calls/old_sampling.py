"""The sampling calls of version 0.2.28, which each act once on a script's own candidates."""

from ctypes import c_float
from typing import Any, cast

from puna.llama_cpp._calls import sampler_kinds as kinds
from puna.llama_cpp._calls.calling import call
from puna.llama_cpp._calls.chains import apply
from puna.llama_cpp._calls.handles import ContextHandle, drawn_seed
from puna.llama_cpp._calls.pointers import view
from puna.llama_cpp._calls.samplers import Chain, Sampler, Stage
from puna.llama_cpp._calls.selecting import Mirostat
from puna.llama_cpp._calls.structures import llama_token


@call
def llama_set_rng_seed(ctx: ContextHandle, seed: int) -> None:
    ctx.seed, ctx.draws = drawn_seed(seed), 0


@call
def llama_sample_repetition_penalties(
    ctx: ContextHandle, candidates: Any, last_tokens_data: Any, penalty_last_n: int, penalty_repeat: float,
    penalty_freq: float, penalty_present: float,
) -> None:  # fmt: skip
    size, strengths = ctx.source.prompts.vocabulary_size, (penalty_repeat, penalty_freq, penalty_present)
    sampler = kinds.llama_sampler_init_penalties(size, penalty_last_n, *strengths)
    for token in view(last_tokens_data, llama_token, penalty_last_n, "last_tokens_data").tolist():
        sampler.accept(token)
    apply(sampler, candidates)


def llama_sample_softmax(ctx: Any, candidates: Any) -> None:
    apply(Chain(), candidates, sort=True)


@call
def llama_sample_top_k(ctx: Any, candidates: Any, k: int, min_keep: int) -> None:
    apply(kinds.llama_sampler_init_top_k(max(k, min_keep)), candidates, sort=True)


def llama_sample_top_p(ctx: Any, candidates: Any, p: Any, min_keep: Any) -> None:
    apply(kinds.llama_sampler_init_top_p(p, min_keep), candidates)


def llama_sample_min_p(ctx: Any, candidates: Any, p: Any, min_keep: Any) -> None:
    apply(kinds.llama_sampler_init_min_p(p, min_keep), candidates)


def llama_sample_typical(ctx: Any, candidates: Any, p: Any, min_keep: Any) -> None:
    apply(kinds.llama_sampler_init_typical(p, min_keep), candidates)


@call
def llama_sample_tail_free(ctx: Any, candidates: Any, z: float, min_keep: int) -> None:
    apply(Stage("tail-free", "tfs_z", tfs_z=kinds.share(z), min_keep=min_keep), candidates)


def llama_sample_temp(ctx: Any, candidates: Any, temp: Any) -> None:
    apply(kinds.llama_sampler_init_temp(temp), candidates)


llama_sample_temperature = llama_sample_temp


def llama_sample_token_greedy(ctx: Any, candidates: Any) -> int:
    return cast(int, apply(kinds.llama_sampler_init_greedy(), candidates))


@call
def llama_sample_token(ctx: ContextHandle, candidates: Any) -> int:
    return _draw(ctx, kinds.llama_sampler_init_dist(ctx.seed), candidates)


@call
def llama_sample_token_mirostat(
    ctx: ContextHandle, candidates: Any, tau: Any, eta: Any, m: Any, mu: Any
) -> int:
    size = ctx.source.prompts.vocabulary_size
    return _steer(ctx, kinds.llama_sampler_init_mirostat(size, ctx.seed, tau, eta, m), candidates, mu)


@call
def llama_sample_token_mirostat_v2(ctx: ContextHandle, candidates: Any, tau: Any, eta: Any, mu: Any) -> int:
    return _steer(ctx, kinds.llama_sampler_init_mirostat_v2(ctx.seed, tau, eta), candidates, mu)


def _draw(ctx: ContextHandle, sampler: Sampler, candidates: Any) -> int:
    sampler.draws, ctx.draws = ctx.draws, ctx.draws + 1
    return cast(int, apply(sampler, candidates, sort=True))


def _steer(ctx: ContextHandle, sampler: Mirostat, candidates: Any, mu: Any) -> int:
    limit = view(mu, c_float, 1, "mu")
    sampler.mu = float(limit[0])
    token = _draw(ctx, sampler, candidates)
    limit[0] = sampler.mu
    return token
