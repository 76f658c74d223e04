"""Edits of the cache, beside the same edits in llama.cpp."""

from pydoc_data.topics import topics

import llama_cpp as c
import numpy as np
import pytest

import puna
from benchmarks.files import model_file
from benchmarks.llama import Llama


def divergence(wanted, got):
    wanted, got = (each - np.logaddexp.reduce(each.astype(float), 1, keepdims=True) for each in (wanted, got))
    return (np.exp(wanted) * (wanted - got)).sum(1).mean()


def shift_context(sequence, memory):
    sequence.remove(4, 100)
    sequence.shift(-96, 4)
    c.llama_memory_seq_rm(memory, 0, 4, 100)
    c.llama_memory_seq_add(memory, 0, 100, -1, -96)


def group_positions(sequence, memory):
    sequence.divide(32, 0, 192)
    sequence.shift(-186, 192)
    for position in range(192):  # Its `seq_div` turns keys forwards as it moves their positions back.
        c.llama_memory_seq_add(memory, 0, position, position + 1, position // 32 - position)
    c.llama_memory_seq_add(memory, 0, 192, -1, -186)


@pytest.mark.parametrize(("cache_type", "most"), [("f16", 1e-4), ("q8_0", 1e-2)])
@pytest.mark.parametrize("edit", [shift_context, group_positions])
def test_an_edit_gives_the_logits_that_it_does_in_llama_cpp(edit, cache_type, most):
    path, seen = model_file("SmolLM2-135M", "F16"), []
    types = {"cache_type_k": cache_type, "cache_type_v": cache_type}
    with (
        puna.Model(path, context=512, **types) as model,
        Llama(path, context=512, cache_type=cache_type) as llama,
    ):
        text = model.tokenize(topics["objects"])[:232]
        earlier, later = text[:200], text[200:]
        llama.logits(earlier)
        (sequence := model.sequence()).extend(earlier)
        edit(sequence, c.llama_get_memory(llama.context))
        llama.decode([(token, at, 0, True) for at, token in enumerate(later, sequence.positions[-1] + 1)])
        wanted = np.ctypeslib.as_array(c.llama_get_logits(llama.context), (len(later), llama.vocabulary_size))
        watch, kept = [lambda tokens, logits: seen.append(logits)], sequence.tokens
        for count in range(len(later)):
            model.generate(
                kept + later[: count + 1], sequence=sequence, max_tokens=1, stopping_criteria=watch
            )
        assert divergence(wanted, np.array(seen)) < most < divergence(wanted, model.logits(text)[200:])
