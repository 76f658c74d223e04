"""Making each kind of sampler. A setting that llama.cpp takes to mean "off" is brought into Puna's range."""

from functools import partial
from typing import Any

from puna.errors import InputError, UnsupportedError
from puna.grammar import grammar_of
from puna.kernels.sampling.mirostat import FITTED
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.handles import ModelHandle
from puna.llama_cpp._calls.pointers import capacity, view
from puna.llama_cpp._calls.samplers import Bias, Grammar, Sampler, Stage
from puna.llama_cpp._calls.selecting import Draw, Greedy, Mirostat
from puna.llama_cpp._calls.structures import llama_logit_bias
from puna.options.constraints import ConstraintOptions


def share(value: float) -> float:
    return min(max(value, 0), 1)


def llama_sampler_init_greedy() -> Sampler:
    return Greedy("greedy")


@call
def llama_sampler_init_dist(seed: int) -> Sampler:
    return Draw("dist", seed=seed)


@call
def llama_sampler_init_top_k(k: int) -> Sampler:
    return Stage("top-k", "top_k", top_k=max(k, 0))


@call
def llama_sampler_init_top_p(p: float, min_keep: int) -> Sampler:
    return Stage("top-p", "top_p", top_p=share(p), min_keep=min_keep)


@call
def llama_sampler_init_min_p(p: float, min_keep: int) -> Sampler:
    return Stage("min-p", "min_p", min_p=share(p), min_keep=min_keep)


@call
def llama_sampler_init_typical(p: float, min_keep: int) -> Sampler:
    return Stage("typical", "typ_p", typical_p=share(p), min_keep=min_keep)


@call
def llama_sampler_init_top_n_sigma(n: float) -> Sampler:
    return Stage("top-n-sigma", "top_n_sigma", top_n_sigma=max(n, 0))


@call
def llama_sampler_init_xtc(p: float, t: float, min_keep: int, seed: int) -> Sampler:
    return Stage("xtc", "xtc", seed=seed, xtc_probability=share(p), xtc_threshold=share(t), min_keep=min_keep)


@call
def llama_sampler_init_temp(t: float) -> Sampler:
    return Stage("temp", "temperature", temperature=max(t, 0))


@call
def llama_sampler_init_temp_ext(t: float, delta: float, exponent: float) -> Sampler:
    return Stage(
        "temp-ext",
        "temperature",
        temperature=max(t, 0),
        dynatemp_range=max(delta, 0),
        dynatemp_exponent=exponent,
    )


@call
def llama_sampler_init_mirostat(n_vocab: int, seed: int, tau: float, eta: float, m: int) -> Mirostat:
    if m != FITTED:
        raise UnsupportedError(f"Puna's Mirostat supports only m={FITTED}, not {m}")
    return Mirostat(1, tau, eta, size=n_vocab, seed=seed)


@call
def llama_sampler_init_mirostat_v2(seed: int, tau: float, eta: float) -> Mirostat:
    return Mirostat(2, tau, eta, seed=seed)


@call
def llama_sampler_init_penalties(
    n_vocab: int, last_n: int, repeat: float, freq: float, present: float
) -> Sampler:
    return Stage(
        "penalties", "penalties", size=n_vocab, repeat_last_n=max(last_n, 0), repeat_penalty=repeat,
        frequency_penalty=freq, presence_penalty=present,
    )  # fmt: skip


@call
def llama_sampler_init_dry(
    vocab: ModelHandle,
    multiplier: float,
    base: float,
    allowed_length: int,
    last_n: int,
    breakers: Any,
    count: int,
) -> Sampler:
    if count and not (breakers and 0 < count <= capacity(breakers)):
        raise InputError(f"the sequence breakers cannot hold {count} items")
    texts = [breakers[index].decode(errors="replace") for index in range(count) if breakers[index]]
    return Stage(
        "dry", "dry", size=vocab.tokenizer.size, tokenizer=vocab.tokenizer,
        dry_multiplier=multiplier if base >= 1 else 0, dry_base=max(base, 1),
        dry_allowed_length=allowed_length, dry_penalty_last_n=max(last_n, 0), dry_sequence_breakers=texts,
    )  # fmt: skip


@call
def llama_sampler_init_logit_bias(n_vocab: int, n_logit_bias: int, logit_bias: Any) -> Sampler:
    return Bias(n_vocab, view(logit_bias, llama_logit_bias, n_logit_bias, "logit_bias").tolist())


@call
@on_failure(None)
def llama_sampler_init_grammar(vocab: ModelHandle, grammar_str: str, grammar_root: str) -> Sampler | None:
    if grammar_root != "root":
        raise UnsupportedError(f"Puna's grammars start at the rule 'root', not at {grammar_root!r}")
    if (grammar := grammar_of(ConstraintOptions(grammar=grammar_str or None))) is None:
        return Stage("grammar", "temperature", temperature=1)  # An empty one allows everything.
    return Grammar(vocab.tokenizer.size, partial(vocab.prompts.masks.start, grammar))
