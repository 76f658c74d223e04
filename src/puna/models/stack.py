"""A model's two ends, and the layers between them."""

from collections.abc import Iterator

from puna.graph.tensor import Tensor, embed
from puna.models.blocks import Blocks
from puna.models.layer import Layer
from puna.models.network import Results
from puna.models.source import Source


class Stack(Blocks):
    def __init__(self, source: Source, *, causal: bool = True) -> None:
        super().__init__(source)
        self.causal, self.width = source.flag("attention.causal", causal), source.count("embedding_length")
        blocks = source.count("block_count")
        self.depth = blocks - source.count("nextn_predict_layers", 0, least=0, most=blocks - 1)
        # Those last blocks only guess further tokens.
        for index in range(self.depth, min(blocks, self.depth + 16)):
            source.skip(f"blk.{index}.")

    def embedding(self) -> Tensor:
        return embed(self.tensor("token_embd.weight", self.source.vocabulary_size(), self.width))

    def learnt_positions(self) -> Tensor:
        return embed(
            self.tensor("position_embd.weight", self.source.rows("position_embd.weight"), self.width),
            "positions",
        )

    def layers(self) -> Iterator[Layer]:
        for index in range(self.depth):
            yield Layer(self.source, index, is_last=index == self.depth - 1, causal=self.causal)

    def results(self, normed: Tensor, logit_scale: float = 1, softcap: float = 0) -> Results:
        """From the last layer's rows, after the final norm."""
        states = normed.selected() if normed.rows.kind == "tokens" else normed
        name = "output" if self.has("output.weight") else "token_embd"
        logits = self.linear(name, states.outputs(), self.source.vocabulary_size()) * logit_scale
        return Results(logits=(logits * (1 / softcap)).tanh() * softcap if softcap else logits, states=states)
