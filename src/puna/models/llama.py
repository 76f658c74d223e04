"""Llama, and all that GGUF files under its name: Mistral, Mixtral, SmolLM2 and many more."""

from puna.graph.ops import Rope
from puna.graph.tensor import Tensor
from puna.models.blocks import Blocks
from puna.models.network import Results
from puna.models.rope import read_rope
from puna.models.source import Source


def build(source: Source) -> Results:
    blocks = Blocks(source)
    x = blocks.embedding()
    rope = read_rope(source, blocks.key_size, halves=False)
    return blocks.decoder_results(layers(blocks, x, rope, blocks.key_size**-0.5))


def layers(
    blocks: Blocks, x: Tensor, rope: Rope | None, attention_scale: float, residual_scale: float = 1
) -> Tensor:
    for index in range(blocks.layers):
        layer = f"blk.{index}"
        heads = blocks.attend(layer, blocks.rms_norm(f"{layer}.attn_norm", x), rope, attention_scale)
        if index == blocks.layers - 1:  # Once the last keys are stored, only the wanted rows matter.
            x, heads = x.selected(), heads.selected()
        x = x + blocks.linear(f"{layer}.attn_output", heads, x.width) * residual_scale
        x = x + blocks.feed_forward(layer, blocks.rms_norm(f"{layer}.ffn_norm", x)) * residual_scale
    return x
