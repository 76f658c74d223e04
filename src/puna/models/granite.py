"""Granite, dense or with experts: Llama with four scales."""

from puna.models import llama
from puna.models.blocks import Blocks
from puna.models.network import Results
from puna.models.rope import read_rope
from puna.models.source import Source


def build(source: Source) -> Results:
    blocks = Blocks(source)
    x = blocks.embedding() * source.positive("embedding_scale", 1.0)
    # Granite's files use this key to switch RoPE off.
    has_rope = source.metadata.flag(source.key("rope.scaling.finetuned"), True)
    x = llama.layers(
        blocks,
        x,
        read_rope(source, blocks.key_size, halves=False) if has_rope else None,
        attention_scale=source.positive("attention.scale", blocks.key_size**-0.5),
        residual_scale=source.positive("residual_scale", 1.0),
    )
    return blocks.decoder_results(x, 1 / source.positive("logit_scale"))
