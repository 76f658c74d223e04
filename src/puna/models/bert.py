"""BERT, and the RoBERTa and XLM-RoBERTa models that GGUF files under its name."""

import logging

from puna.graph.tensor import Tensor, embed
from puna.models.blocks import Blocks
from puna.models.network import Results
from puna.models.source import Source

logger = logging.getLogger(__name__)


def build(source: Source) -> Results:
    blocks = Blocks(source, causal=False)
    x, width = blocks.embedding(), blocks.width
    if source.has("token_types.weight"):
        x = x + embed(source.tensor("token_types.weight", source.rows("token_types.weight"), width), "types")
    positions = source.tensor("position_embd.weight", source.rows("position_embd.weight"), width)
    x = blocks.layer_norm("token_embd_norm", x + embed(positions, "positions"))
    for index in range(blocks.layers):
        layer = f"blk.{index}"
        heads = blocks.attend(layer, x, None, blocks.key_size**-0.5)
        if index == blocks.layers - 1:
            x, heads = x.selected(), heads.selected()
        x = blocks.layer_norm(
            f"{layer}.attn_output_norm", x + blocks.linear(f"{layer}.attn_output", heads, width)
        )
        hidden = blocks.linear(f"{layer}.ffn_up", x, source.count("feed_forward_length")).gelu()
        x = blocks.layer_norm(
            f"{layer}.layer_output_norm", x + blocks.linear(f"{layer}.ffn_down", hidden, width)
        )
    ranks = _classifier(blocks, x)
    return Results(states=x) if ranks is x else Results(states=x, ranks=ranks)


def _classifier(blocks: Blocks, x: Tensor) -> Tensor:
    source = blocks.source
    if source.has("cls.weight"):
        x = blocks.linear("cls", x, source.rows("cls.weight")).tanh()
    elif source.has("cls.output.weight"):
        logger.warning(
            "The file has a classifier without the pooler that feeds it, as llama.cpp's converter leaves it, "
            "so its scores are not the checkpoint's; convert that with Puna"
        )
    if source.has("cls.output.weight"):
        x = blocks.linear("cls.output", x, source.rows("cls.output.weight"))
    return x
