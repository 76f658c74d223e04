"""Putting samplers in a chain, and using them."""

from typing import Any

import numpy as np

from puna.errors import InputError
from puna.llama_cpp._calls.calling import call
from puna.llama_cpp._calls.constants import LLAMA_DEFAULT_SEED
from puna.llama_cpp._calls.handles import ContextHandle
from puna.llama_cpp._calls.pointers import target, view
from puna.llama_cpp._calls.samplers import MOST_TOKENS, Chain, Row, Sampler
from puna.llama_cpp._calls.selecting import Draw
from puna.llama_cpp._calls.structures import (
    llama_sampler_chain_params,
    llama_token_data,
    llama_token_data_array,
)
from puna.llama_cpp._calls.system import show


@call
def llama_sampler_chain_init(params: llama_sampler_chain_params) -> Chain:
    return Chain()


@call
def llama_sampler_chain_add(chain: Chain, smpl: Sampler) -> None:
    chain.samplers.append(smpl)


@call
def llama_sampler_chain_n(chain: Chain) -> int:
    return len(chain.samplers)


@call
def llama_sampler_chain_get(chain: Chain, i: int) -> Sampler | None:
    return {-1: chain, **dict(enumerate(chain.samplers))}.get(i)


@call
def llama_sampler_chain_remove(chain: Chain, i: int) -> Sampler | None:
    return chain.samplers.pop(i) if 0 <= i < len(chain.samplers) else None


@call
def llama_sampler_sample(smpl: Sampler, ctx: ContextHandle, idx: int) -> int:
    """Select a token to follow entry `idx` of the last batch, and accept it."""
    if (logits := ctx.outputs.row(ctx.outputs.logits, idx)) is None:
        raise InputError(f"entry {idx} of the last batch has no logits")
    smpl.apply(row := Row(logits))
    if row.selected is None:
        raise InputError("the sampler selected no token: end its chain with greedy, dist or mirostat")
    smpl.accept(row.selected)
    return row.selected


@call
def llama_sampler_apply(smpl: Sampler, cur_p: Any) -> None:
    apply(smpl, cur_p)


@call
def llama_sampler_accept(smpl: Sampler, token: int) -> None:
    smpl.accept(token)


@call
def llama_sampler_reset(smpl: Sampler) -> None:
    smpl.reset()


@call
def llama_sampler_clone(smpl: Sampler) -> Sampler:
    return smpl.clone()


@call
def llama_sampler_name(smpl: Sampler) -> bytes:
    return smpl.name.encode()


@call
def llama_sampler_get_seed(smpl: Sampler) -> int:
    drawing = [each for each in getattr(smpl, "samplers", [smpl]) if isinstance(each, Draw)]
    return drawing[-1].seed if drawing else LLAMA_DEFAULT_SEED


@call
def llama_perf_sampler_print(chain: Sampler) -> None:
    show("Puna does not time samplers")


@call
def llama_perf_sampler_reset(chain: Sampler) -> None:
    """There are no timings to reset."""


def llama_sampler_free(smpl: Sampler | None) -> None:
    if smpl is not None:
        smpl.close()


def apply(sampler: Sampler, candidates: Any, *, sort: bool = False) -> int | None:
    """Rewrite a script's `llama_token_data_array` as the sampler leaves it, and give any selected token."""
    array = target(candidates, llama_token_data_array, "the candidates")
    listed = view(array.data, llama_token_data, array.size, "the candidates' data")
    ids = listed["id"].copy()
    if not (len(ids) and ids.min() >= 0 and ids.max() < MOST_TOKENS):
        raise InputError(f"there must be candidates, and their ids must be from 0 to {MOST_TOKENS - 1}")
    row = Row(np.full(ids.max() + 1, -np.inf, np.float32), narrowed=sort)
    row.logits[ids] = listed["logit"]
    sampler.apply(row)
    if row.narrowed:
        ids = ids[row.logits[ids] > -np.inf]
        ids = ids[np.argsort(-row.logits[ids], kind="stable")]
    kept, logits = listed[: len(ids)], row.logits[ids]
    with np.errstate(invalid="ignore"):  # A grammar may rule all of them out.
        weights = np.exp(logits - logits.max(initial=-np.inf))
        kept["id"], kept["logit"], kept["p"] = ids, logits, np.nan_to_num(weights / weights.sum())
    array.size, array.sorted = len(ids), row.narrowed
    if row.selected is not None:
        array.selected = int((ids == row.selected).argmax())
    return row.selected
