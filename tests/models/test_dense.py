"""What is particular to some dense architectures."""

from dataclasses import replace

import numpy as np
import pytest

import puna
from tests.designs import TINY

TOKENS = list(range(30))
LONG_ROPE = replace(
    TINY["phi3"],
    settings=TINY["phi3"].settings | {"rope.scaling.original_context_length": 64},
    present=r"attn_qkv\.weight|rope_factors",
)
RERANKER = replace(
    TINY["qwen3"],
    present=r"cls\.output\.weight|ffn_gate\.weight",
    metadata={"tokenizer.chat_template.rerank": "<|im_start|>{query}|{document}<|im_end|>?"},
)


def test_only_a_longer_context_that_is_asked_for_changes_long_rope(tmp_path):
    path = LONG_ROPE.write(tmp_path / "model.gguf")
    default, short, cached, long, longer = (
        puna.Model(path, **options)
        for options in [{}, {"context": 40}, {"cache_size": 512}, {"context": 65}, {"context": 999}]
    )
    assert (default.context, cached.context, longer.context) == (64, 64, 999)
    wanted = default.logits(TOKENS)
    assert [np.array_equal(each.logits(TOKENS), wanted) for each in (short, cached, long)] == [
        True,
        True,
        False,
    ]
    assert np.array_equal(long.logits(TOKENS), longer.logits(TOKENS))
    (sequence := default.sequence()).extend(TOKENS)
    with pytest.raises(puna.PunaError, match="model"):
        long.sequence().load(sequence.to_bytes())


def test_a_reranker_is_asked_through_its_template(tmp_path):
    with puna.Model(RERANKER.write(tmp_path / "model.gguf"), context=64) as model:
        start, end = (
            model.tokenize(text, special=True, add_bos=False) for text in ("<|im_start|>", "<|im_end|>?")
        )
        text = model.tokenize("{document}|<|im_end|>" + "~" * 99, special=False, add_bos=False)
        tokens = (start + text)[: 64 - len(end)] + end
        ((yes, no),) = model.embed([tokens])
        (ranked,) = model.rerank("{document}", ["<|im_end|>" + "~" * 99], truncate=True)
        assert (ranked.score, yes + no) == (yes, pytest.approx(1))
        with pytest.raises(puna.PromptTooLongError, match="document 1"):
            model.rerank("a", ["b", "~" * 99])
        with pytest.raises(puna.PromptTooLongError, match="the query has"):
            model.rerank("~" * 99, ["b"], truncate=True)
        with pytest.raises(puna.InputError, match="cannot continue"):
            model.generate("a")
