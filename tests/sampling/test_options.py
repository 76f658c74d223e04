import math
import shlex
from dataclasses import replace

import numpy as np
import pytest
import typer

from puna import InputError
from puna.cli.app import app
from puna.cli.flags import chosen
from puna.options import GenerationOptions
from puna.options.sampling import SamplingOptions
from tests.sampling.harness import candidates

RUN = typer.main.get_command(app).commands["run"]


def typed(line):
    keywords = RUN.make_context("run", ["model", *shlex.split(line)]).params
    return SamplingOptions(**chosen(SamplingOptions, keywords))


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("", {}),
        ("--samplers 'Top-K; nucleus;temp;'", {"samplers": ["top_k", "top_p", "temperature"]}),
        ("--samplers temp", {"samplers": ["temperature"]}),
        ("--sampling-seq kfypmt", {"samplers": ["top_k", "tfs_z", "typ_p", "top_p", "min_p", "temperature"]}),
        ("--samplers ''", {"samplers": []}),
        ("-l 15043+1 --logit-bias 2-inf -l 7-1e-2", {"logit_bias": {15043: 1, 2: False, 7: -0.01}}),
        (
            r"--dry-sequence-breaker '\n' --dry-sequence-breaker '\d'",
            {"dry_sequence_breakers": ["\n", r"\d"]},
        ),
        ("--dry-sequence-breaker none", {"dry_sequence_breakers": []}),
        ("--repeat-last-n -1 --no-penalize-nl", {"repeat_last_n": -1, "penalize_nl": False}),
        (
            "--mirostat 2 --mirostat-ent 3 --mirostat-lr 1",
            {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 1},
        ),
        ("--ignore-eos --tfs 0.9 --typical 0.8", {"ignore_eos": True, "tfs_z": 0.9, "typical_p": 0.8}),
    ],
)
def test_flags_are_typed_as_for_llama_cli(line, options):
    assert typed(line) == SamplingOptions(**options)


@pytest.mark.parametrize(
    "line", ["--logit-bias 5", "--logit-bias a+1", "--logit-bias 5+nan", "--samplers top_q"]
)
def test_a_bad_list_is_named_by_its_flag(line):
    with pytest.raises(InputError, match=f"^{line.split()[0]} "):
        typed(line)


def test_minus_one_means_what_it_does_in_llama_cpp():
    assert SamplingOptions(seed=-1).seed is None
    assert len(candidates(np.zeros(50), top_k=-1)) == 50


def test_digits_are_an_id_only_as_a_key():
    options = SamplingOptions(logit_bias={"15": 1, np.int64(3): np.float32(2), "hi": False, 4: 10**400})
    assert options.logit_bias == ((15, 1), (3, 2), ("hi", -math.inf), (4, math.inf))
    assert replace(SamplingOptions(logit_bias=[["15", 1]])).logit_bias == (("15", 1),)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temperature": -1}, "temperature must be from 0"),
        ({"top_p": float("nan")}, "top_p must be from 0 to 1"),
        ({"top_k": 1.5}, "top_k must be an integer"),
        ({"max_tokens": True}, "max_tokens must be an integer"),
        ({"stop": [""]}, "none empty"),
        ({"temp": 1}, "unknown option 'temp'"),
        ({"repeat_penalty": 0}, "repeat_penalty must be from 0.001"),
        ({"mirostat": 3}, "mirostat must be from 0 to 2"),
        ({"samplers": ["top_k", 5]}, "unknown name 5; the names are penalties, dry"),
        ({"samplers": "k" * 33}, "at most 32 names"),
        ({"samplers": {"top_k"}}, "must be a list"),
        ({"dry_sequence_breakers": ["a", ""]}, "1 to 64 characters, not ''"),
        ({"dry_sequence_breakers": ["a"] * 257}, "at most 256 strings"),
        ({"logit_bias": "5+1"}, "must be a dict or a list"),
        ({"logit_bias": [5, 1]}, r"must hold \(token, bias\) pairs, not 5"),
        ({"logit_bias": {1.5: 1}}, "id or some text, not 1.5"),
        ({"logit_bias": {5: True}}, "for 5 must be a number or False"),
        ({"logit_bias": [(5, 1)] * 1_000_001}, "at most 1,000,000"),
        ({"logits_processors": ["abs"]}, "list of functions"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        GenerationOptions.from_keywords(options)
