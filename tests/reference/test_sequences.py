"""Edits of the cache, beside the same edits in llama.cpp."""

from pydoc_data.topics import topics

import llama_cpp as c
import numpy as np
import pytest

import puna
from benchmarks.files import model_file
from benchmarks.llama import Llama


def divergence(wanted, got):
    wanted, got = (each - np.logaddexp.reduce(each.astype(float)) for each in (wanted, got))
    return float(np.exp(wanted) @ (wanted - got))


def shift_context(sequence, memory):
    sequence.remove(4, 100)
    sequence.shift(-96, 4)
    c.llama_memory_seq_rm(memory, 0, 4, 100)
    c.llama_memory_seq_add(memory, 0, 100, -1, -96)


def group_positions(sequence, memory):
    sequence.divide(4, 0, 160)
    sequence.shift(-120, 160)
    c.llama_memory_seq_div(memory, 0, 0, 160, 4)
    c.llama_memory_seq_add(memory, 0, 160, -1, -120)


@pytest.mark.parametrize(("cache_type", "most"), [("f16", 1e-4), ("q8_0", 1e-2)])
@pytest.mark.parametrize("edit", [shift_context, group_positions])
def test_an_edit_gives_the_logits_that_it_does_in_llama_cpp(edit, cache_type, most):
    path, seen = model_file("SmolLM2-135M", "F16"), []
    types = {"cache_type_k": cache_type, "cache_type_v": cache_type}
    with (
        puna.Model(path, context=512, **types) as model,
        Llama(path, context=512, cache_type=cache_type) as llama,
    ):
        *tokens, last = model.tokenize(topics["objects"])[:200]
        llama.logits(tokens)
        (sequence := model.sequence()).extend(tokens)
        edit(sequence, c.llama_get_memory(llama.context))
        llama.decode([(last, sequence.positions[-1] + 1, 0, True)])
        wanted = np.ctypeslib.as_array(c.llama_get_logits(llama.context), (llama.vocabulary_size,))
        watch = [lambda tokens, logits: seen.append(logits)]
        model.generate([*sequence.tokens, last], sequence=sequence, max_tokens=1, stopping_criteria=watch)
        assert divergence(wanted, seen[0]) < most < divergence(wanted, model.logits([*tokens, last])[-1])
