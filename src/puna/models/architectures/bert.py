"""BERT, and the RoBERTa and XLM-RoBERTa models that GGUF files under its name."""

import logging

from puna.graph.tensor import Tensor, embed
from puna.models.blocks import Blocks
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack

logger = logging.getLogger(__name__)


def build(source: Source) -> Results:
    stack = Stack(source, causal=False)
    x = stack.embedding()
    if source.has("token_types.weight"):
        x += embed(source.tensor("token_types.weight", source.rows("token_types.weight"), x.width), "types")
    x = stack.layer_norm("token_embd_norm", x + stack.learnt_positions())
    for layer in stack.layers():
        x = layer.layer_norm("attn_output_norm", x + layer.self_attention(x, None))
        x = layer.layer_norm("layer_output_norm", x + layer.plain(x, Tensor.gelu))
    ranks = _classifier(stack, x)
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
