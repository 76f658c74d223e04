"""Ways in which published T5 checkpoints differ from fresh ones."""

from tests.convert.checkpoints import HEADS, HIDDEN, VOCABULARY, WIDTH, random

CONFIG = {"d_kv": WIDTH // HEADS, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


def t5_tensors():
    tensors = {f"{name}.weight": random(VOCABULARY, WIDTH) for name in ("shared", "lm_head")}
    for side, kinds in [("encoder", ["SelfAttention"]), ("decoder", ["SelfAttention", "EncDecAttention"])]:
        last = f"{len(kinds)}.DenseReluDense"
        shapes = {
            "0.SelfAttention.relative_attention_bias": (32, HEADS),
            **{f"{n}.{kind}.{part}": (WIDTH, WIDTH) for n, kind in enumerate(kinds) for part in "qkvo"},
            **{f"{n}.layer_norm": (WIDTH,) for n in range(len(kinds) + 1)},
            **{f"{last}.wi_{n}": (HIDDEN, WIDTH) for n in range(2)},
            f"{last}.wo": (WIDTH, HIDDEN),
        }
        tensors |= {f"{side}.block.0.layer.{name}.weight": random(*shape) for name, shape in shapes.items()}
        tensors[f"{side}.final_layer_norm.weight"] = random(WIDTH)
    return tensors


def test_the_exact_gelu_converts_with_a_warning(converted, caplog):
    config = CONFIG | {"architectures": ["T5ForConditionalGeneration"], "dense_act_fn": "gelu"}
    assert "dec.blk.0.ffn_gate.weight" in converted(t5_tensors(), config=config).tensors
    assert caplog.text.count("approximation of GELU") == 1


def test_umt5_under_its_bare_name(converted):
    file = converted(t5_tensors(), config=CONFIG | {"architectures": ["UMT5Model"]})
    assert file.metadata["general.architecture"] == "t5"
    assert "output.weight" in file.tensors
