"""What an architecture computes, and what follows from that for those who run it."""

import sys
from dataclasses import dataclass
from typing import Literal, NotRequired, TypeAlias, TypedDict, cast, get_args

from puna.errors import InputError
from puna.graph import ops
from puna.graph.mixing import cross_attentions
from puna.graph.tensor import Tensor, in_order
from puna.models.diffusion import Masking, read_masking
from puna.models.source import Source

Pooling: TypeAlias = Literal["none", "mean", "cls", "last", "rank"]
POOLINGS: tuple[Pooling, ...] = get_args(Pooling)  # GGUF numbers them in this order.
# The tokens whose results each one takes.
POOLED_ROWS = {
    "none": slice(None),
    "mean": slice(None),
    "cls": slice(1),
    "last": slice(-1, None),
    "rank": slice(1),
}


class Results(TypedDict):
    logits: NotRequired[Tensor]  # For each output.
    states: Tensor  # The last layer's, for each selected token.
    ranks: NotRequired[Tensor]  # A classifier's scores, for each selected token.


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Unlike the graph, these do not keep the model's file open."""

    widths: dict[str, int]  # Of each result.
    vocabulary_size: int
    token_types: int
    positions: int  # A model that has learnt each one cannot go past them.
    trained_context: int
    causal: bool
    window: int  # The longest that a layer has, or 0.
    pooling: Pooling | None  # None where the file does not say.
    decoder_start: int | None  # In an encoder-decoder, the token that its decoder reads first.
    masking: Masking | None  # In a model that writes by diffusion.

    @property
    def generates(self) -> bool:
        """One token after another."""
        return "logits" in self.widths and (self.causal or self.decoder_start is not None)

    def require_generation(self, name: str = "the model") -> None:
        if self.masking is not None:
            raise InputError(f"this needs tokens to be drawn in order, but {name} writes by diffusion")
        if not self.generates:
            raise InputError(f"{name} is an encoder: it embeds or ranks texts, and cannot continue them")

    def require_one_stack(self, feature: str) -> None:
        if self.decoder_start is not None:
            raise InputError(
                f"an encoder-decoder reads its prompt apart from its reply, so it has no {feature}"
            )


class Network:
    def __init__(self, results: Results, source: Source) -> None:
        self.results = cast(dict[str, Tensor], results)
        operations = [tensor.op for tensor in in_order(*self.results.values())]
        tables = {op.by: op.table.shape[0] for op in operations if isinstance(op, ops.Embed)}
        positions = tables.get("positions", sys.maxsize)
        pooling = source.count("pooling_type", -1, least=-1, most=len(POOLINGS) - 1)
        start, context = None, source.count("context_length")
        if cross_attentions(*self.results.values()):
            usual = source.metadata.integer("tokenizer.ggml.bos_token_id", 0)
            start = source.count("decoder_start_token_id", usual, least=0, most=tables["tokens"] - 1)
            context *= 2  # The file's length is for a prompt, and again for a reply.
        self.traits = Traits(
            widths={name: tensor.width for name, tensor in self.results.items()},
            vocabulary_size=tables["tokens"],
            token_types=tables.get("types", 1),
            positions=positions,
            trained_context=min(context, positions),
            decoder_start=start,
            masking=read_masking(source, tables["tokens"]),
            causal=all(op.causal for op in operations if isinstance(op, ops.Attention)),
            window=max((op.window for op in operations if isinstance(op, ops.Attention)), default=0),
            pooling=POOLINGS[pooling] if pooling >= 0 else "rank" if "ranks" in results else None,
        )
