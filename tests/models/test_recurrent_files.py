from dataclasses import replace

import numpy as np
import pytest

import puna
from tests.designs import TINY
from tests.designs.recurrent import DELTA_NET, GATES, qwen
from tests.tensors import stored
from tests.tiny_models import tiny_model, write_gguf

PROMPT = list(range(10, 50))


def logits(folder, metadata, tensors):
    with puna.Model(write_gguf(folder / "model.gguf", metadata, tensors), threads=1) as model:
        return model.logits(PROMPT)


@pytest.mark.parametrize(
    ("design", "key", "value", "cause"),
    [
        ("granitehybrid", "ssm.time_step_rank", 7, "7 equal heads"),
        ("granitehybrid", "ssm.group_count", 3, "3 equal groups"),
        ("granitehybrid", "ssm.conv_kernel", 1, "conv_kernel is 1"),
        ("granitehybrid", "ssm.state_size", 2**30, "ssm_in.weight has shape"),
        ("granitehybrid", "attention.head_count_kv", [0], "for layer 1"),
        ("qwen35", "ssm.inner_size", 6, "attn_qkv.weight has shape"),
        ("qwen35", "full_attention_interval", 0, "interval is 0"),
        ("qwen35", "attention.recurrent_layers", [True, True], "blk.1.attn_qkv.weight is missing"),
        ("rwkv6", "wkv.head_size", 40, "heads of size 40"),
        ("rwkv6", "time_mix_extra_dim", 2**30, "time_mix_w1.weight has shape"),
        ("rwkv6", "token_shift_count", 1, "token_shift_count is 1"),
    ],
)
def test_metadata_that_contradicts_the_tensors(tmp_path, design, key, value, cause):
    metadata, tensors = TINY[design].parts()
    with pytest.raises(puna.ModelFileError, match=cause):
        logits(tmp_path, metadata | {f"{design}.{key}": value}, tensors)


def test_qwen_with_merged_matrices_and_a_layer_that_guesses_further_tokens(tmp_path):
    metadata, tensors = TINY["qwen35"].parts()
    wanted = logits(tmp_path, metadata, tensors)
    for merged, parts in [("attn_qkv_gate", "attn_qkv attn_gate"), ("ssm_beta_alpha", "ssm_beta ssm_alpha")]:
        rows = [tensors.pop(f"blk.0.{part}.weight").to_floats() for part in parts.split()]
        tensors[f"blk.0.{merged}.weight"] = stored(np.concatenate(rows))
    tensors["blk.2.nextn.enorm.weight"] = stored(np.ones(96))
    metadata |= {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}
    np.testing.assert_array_equal(logits(tmp_path, metadata, tensors), wanted)


def test_qwen_s_embeddings_pass_through_their_projection(tmp_path):
    metadata, tensors = qwen(DELTA_NET | {"embedding_length_out": 7}, GATES + r"|cls\.output").parts()
    with puna.Model(write_gguf(tmp_path / "model.gguf", metadata, tensors)) as model:
        projected = model.embed([PROMPT], pooling="last", normalize=False)
    with puna.Model(TINY["qwen35"].write(tmp_path / "plain.gguf")) as model:
        states = model.embed([PROMPT], pooling="last", normalize=False)
    weight, bias = (tensors[f"cls.output.{part}"].to_floats() for part in ("weight", "bias"))
    np.testing.assert_allclose(projected, states @ weight.T + bias, atol=1e-5)


def test_granite_with_only_attention_as_llama_cpp_converts_it(tmp_path, caplog):
    metadata, tensors = tiny_model("granite")
    idle = {
        key: value for key, value in TINY["granitehybrid"].settings.items() if "ssm" in key or "shared" in key
    }
    published = tiny_model("granite", settings=idle | {"attention.head_count_kv": [2, 2], "expert_count": 0})
    np.testing.assert_array_equal(logits(tmp_path, *published), logits(tmp_path, metadata, tensors))
    assert not caplog.text


def test_rwkv_s_template_may_be_a_mere_name(tmp_path):
    design = replace(TINY["rwkv6"], metadata={"tokenizer.chat_template": "rwkv-world"})
    turns = [("system", "be"), ("user", " hi\n"), ("assistant", " ho"), ("user", "and")]
    with puna.Model(design.write(tmp_path / "model.gguf")) as model:
        sequence = model.sequence()
        model.chat([{"role": role, "content": text} for role, text in turns], sequence=sequence, max_tokens=0)
        text = model.detokenize(sequence.tokens)
    assert text.strip() == "System: be\n\nUser: hi\n\nAssistant: ho\n\nUser: and\n\nAssistant:"
