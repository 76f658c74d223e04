"""Qwen3, which norms each head of its queries and keys. Its rerankers answer yes or no."""

from puna.graph.tensor import join
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=True), head_norms=True)
        x += layer.gated(layer.rms_norm("ffn_norm", x))
    x = stack.rms_norm("output_norm", x)
    if not source.has("cls.output.weight"):
        return stack.results(x)
    yes, no = stack.linear("cls.output", x, 2).split(1, 1)
    lead = yes + no * -1
    return Results(states=x, ranks=join(lead, lead * -1).sigmoid())  # The softmax of the two.
