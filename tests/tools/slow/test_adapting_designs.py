"""The rewrites know no architecture, so each is tried on all."""

import pytest

import puna
from puna.formats.adapters import EMBEDDING, write_adapter
from puna.formats.reader import read_gguf
from puna.graph import ops
from puna.graph.tensor import in_order
from puna.models import build_network
from puna.workshop import control_vector, merge_lora
from tests.designs import TINY
from tests.tiny_adapters import random_factors

PROMPT = list(range(5, 45))
BY_HEADS = ("attn_k_b.weight", "attn_v_b.weight", "time_mix_w2.weight")


@pytest.mark.parametrize(
    "name", [name for name in TINY if TINY[name].architecture not in ("t5encoder", "dream", "llada")]
)
def test_an_adapter_acts_as_its_merge_and_a_control_vector_steers(name, tmp_path):
    base, adapter, merged, vector = (
        tmp_path / f"{each}.gguf" for each in ("base", "lora", "merged", "vector")
    )
    file = read_gguf(TINY[name].write(base))
    used = [
        each.op for each in in_order(*build_network(file).results.values()) if isinstance(each.op, ops.MatMul)
    ]
    plain = {op.weight.name for op in used if op.weight.mapped_at and not op.weight.name.endswith(BY_HEADS)}
    factors = random_factors(base, embedding=True)
    factors = {key: factors[key] for key in factors if key in plain | {EMBEDDING}}
    write_adapter(adapter, TINY[name].architecture, 1, factors)
    merge_lora(base, adapter, merged, threads=1)

    def scores(path, lora_scales=None, **options):
        with puna.Model(path, threads=1, **options) as model:
            [first] = model.generate(
                PROMPT, lora_scales=lora_scales, max_tokens=1, ignore_eos=True, logprobs=50
            ).logprobs
        return [each.logprob for each in first.alternatives]

    assert (bare := scores(base)) == scores(base, [0], lora=adapter)
    assert bare != pytest.approx(wanted := scores(merged), abs=5e-3)
    assert scores(base, lora=adapter) == pytest.approx(wanted, abs=5e-3)
    if TINY[name].architecture != "t5":
        control_vector(base, ["the good"], ["the bad"], vector, threads=1)
        assert scores(base, control_vectors=vector) != bare
