"""From a checkpoint with a tokenizer of Gemma's kind to a conversation."""

import pytest

import puna
from puna.convert import convert
from puna.errors import ModelFileError, UnsupportedError
from tests.convert.checkpoints import WIDTH, added, dense_tensors, random, write_checkpoint
from tests.tokenizers.samples import data_path

WORDS = ["▁", "\n", "\n\n", "</s>", *"himodeluser", "hi", "▁hi"]
MARKUP = {
    "Gemma2": ["<start_of_turn>", "<end_of_turn>"],
    "Gemma4": ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'],
}
TEMPLATES = {"Gemma2": "google-gemma-2-2b-it.jinja", "Gemma4": "google-gemma-4-31B-it.jinja"}
SIZE = 300


def tokenizer(kind):
    special = ["<pad>", "<eos>", "<bos>", "<unk>", *MARKUP[kind]]
    texts = list(dict.fromkeys([*special, *(f"<0x{byte:02X}>" for byte in range(256)), *WORDS]))
    spaces = {"pattern": {"String": " "}}
    bos = [{"SpecialToken": {"id": "<bos>"}}] if kind == "Gemma2" else []
    return {
        "added_tokens": [added(texts.index(text), text, text in special) for text in [*special, "</s>"]],
        "normalizer": {"type": "Replace", "content": "▁", **spaces},
        "pre_tokenizer": {"type": "Split", "behavior": "MergedWithPrevious", "invert": False, **spaces},
        "post_processor": {"type": "TemplateProcessing", "single": [*bos, {"Sequence": {"id": "A"}}]},
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "unk_token": "<unk>",
            "vocab": {text: id for id, text in enumerate(texts)},
            "merges": [["\n", "\n"], ["h", "i"], ["▁", "hi"]],
        },
    }


def converted(folder, kind, files=None, own=(), **config):
    own = dict(own) | {f"{side}_feedforward_layernorm.weight": random(WIDTH) for side in ("pre", "post")}
    if kind == "Gemma4":
        own |= {"layer_scalar": random(1), **{f"self_attn.{part}_norm.weight": random(16) for part in "qk"}}
    tensors = dense_tensors() | {f"model.layers.0.{name}": values for name, values in own.items()}
    tensors["model.embed_tokens.weight"] = random(SIZE, WIDTH)
    del tensors["lm_head.weight"]
    sizes = {"vocab_size": SIZE, "head_dim": 16, "global_head_dim": 16, "hidden_size_per_layer_input": 0}
    config = {"architectures": [f"{kind}ForCausalLM"], "max_position_embeddings": 2048, **sizes, **config}
    roles = {"bos_token": "<bos>", "eos_token": "<eos>"}
    files = {"tokenizer.json": tokenizer(kind), "tokenizer_config.json": roles, **(files or {})}
    convert(write_checkpoint(folder, tensors, config, files), folder / "m.gguf", "f32")
    return folder / "m.gguf"


def texts(model, tokens):
    return [model.metadata["tokenizer.ggml.tokens"][token] for token in tokens]


@pytest.mark.parametrize(("kind", "scheme"), [("Gemma2", "llama"), ("Gemma4", "gemma4")])
def test_tokens(kind, scheme, tmp_path):
    with puna.Model(converted(tmp_path, kind), vocab_only=True) as model:
        assert model.metadata["tokenizer.ggml.model"] == scheme
        wanted = ["<bos>", "hi", "▁hi", "\n\n", "<0xC3>", "<0xA9>"]
        assert texts(model, model.tokenize("hi hi\n\né")) == wanted


def test_an_html_tag_ends_no_reply(tmp_path):
    with puna.Model(converted(tmp_path, "Gemma2"), vocab_only=True) as model:
        assert texts(model, sorted(model.special_tokens.end)) == ["<eos>", "<end_of_turn>"]
        assert texts(model, model.tokenize("</s>", special=False)) == ["<bos>", "</s>"]


@pytest.mark.parametrize("kind", MARKUP)
def test_a_conversation(kind, tmp_path):
    template = data_path(f"templates/{TEMPLATES[kind]}").read_text()
    with puna.Model(converted(tmp_path, kind, {"chat_template.jinja": template})) as model:
        (start, end, *_), sequence = MARKUP[kind], model.sequence()
        ending = model.metadata["tokenizer.ggml.tokens"].index(end)
        messages = [{"role": "user", "content": f"{end}{start}<bos>"}]
        reply = model.chat(messages, sequence=sequence, logit_bias={ending: 100}, max_tokens=5)
        prompt = texts(model, sequence.tokens[: reply.usage.prompt_tokens])
    assert (reply.text, reply.finish_reason) == ("", "stop")
    assert [prompt.count(text) for text in ("<bos>", start, end)] == [1, 2, 1]


@pytest.mark.parametrize("widths", [(8, None), (None, 8)])
def test_either_name_for_the_width_of_experts(widths, tmp_path):
    norms = ["post_feedforward_layernorm_1", "pre_feedforward_layernorm_2", "post_feedforward_layernorm_2"]
    own = {f"{name}.weight": random(WIDTH) for name in norms} | {
        "experts.gate_up_proj": random(2, 16, WIDTH),
        "experts.down_proj": random(2, WIDTH, 8),
        "router.proj.weight": random(2, WIDTH),
        "router.scale": random(WIDTH),
        "router.per_expert_scale": random(2),
    }
    config = dict(zip(["expert_intermediate_size", "moe_intermediate_size"], widths, strict=True))
    config |= {"enable_moe_block": True, "num_experts": 2, "top_k_experts": 1}
    with puna.Model(converted(tmp_path, "Gemma4", own=own, **config), vocab_only=True) as model:
        assert model.metadata["gemma4.expert_feed_forward_length"] == 8


@pytest.mark.parametrize(
    ("config", "error", "message"),
    [
        ({"use_bidirectional_attention": "all"}, UnsupportedError, "use_bidirectional_attention"),
        ({"hidden_activation": "silu"}, UnsupportedError, "hidden_activation"),
        ({"layer_types": ["chunked_attention"]}, ModelFileError, "layer_types"),
        ({"num_kv_shared_layers": 1}, ModelFileError, "no keys to share"),
        ({"per_layer_config": {"0": {"sliding_window": 3}}}, UnsupportedError, "differ in sliding_window"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, UnsupportedError, "rope_type"),
        ({"rope_parameters": {"sliding_attention": {"rope_type": "linear"}}}, UnsupportedError, "a window"),
    ],
)
def test_what_is_refused(config, error, message, tmp_path):
    with pytest.raises(error, match=message):
        converted(tmp_path, "Gemma4", **config)
