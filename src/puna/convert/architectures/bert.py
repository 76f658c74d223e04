"""BERT and RoBERTa: bare, as trained on masked words, or with a classifier for whole texts."""

from typing import Any, ClassVar

from puna.convert.architectures.base import Architecture, Tensors
from puna.convert.checkpoint import Checkpoint
from puna.convert.weights import Weight
from puna.errors import ModelFileError


class Bert(Architecture):
    checkpoints = frozenset({"BertModel", "BertForMaskedLM", "BertForSequenceClassification"})
    name = "bert"
    body: ClassVar[str] = "bert."  # Before the encoder's tensors, in a checkpoint that also has a head.
    classifier: ClassVar[tuple[str, str]] = "bert.pooler.dense", "classifier"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        config.allow_only("hidden_act", "gelu")
        config.allow_only("position_embedding_type", "absolute")
        config.allow_only("is_decoder", False)
        if self.width % self.heads:
            raise ModelFileError(f"config.json's {self.heads} heads cannot share a width of {self.width}")
        self.types, self.labels = config.size("type_vocab_size", 2), list[str]()
        if config.texts("architectures")[0].endswith("ForSequenceClassification"):
            names = config.section("id2label")
            count = len(names) or min(config.size("num_labels", 2), 2**16)
            self.labels = [names.text(str(index), f"LABEL_{index}") for index in range(count)]
        self.unused_positions = 0

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {
            "context_length": self.context - self.unused_positions,
            "attention.layer_norm_epsilon": self.config.positive("layer_norm_eps", 1e-12),
            "attention.causal": False,
            **({"classifier.output_labels": self.labels, "pooling_type": 4} if self.labels else {}),
        }

    def other_metadata(self) -> dict[str, Any]:
        return {"tokenizer.ggml.token_type_count": self.types}

    def tensors(self) -> Tensors:
        checkpoint, width, skipped = self.checkpoint, self.width, self.unused_positions
        body = "" if "embeddings.word_embeddings.weight" in checkpoint else self.body

        def table(name: str, rows: int) -> Weight:
            return checkpoint.take(f"{body}embeddings.{name}_embeddings.weight", rows, width)

        yield "token_embd.weight", table("word", self.vocabulary_size)
        yield "token_types.weight", table("token_type", self.types)
        yield "position_embd.weight", Weight.of(table("position", self.context).read(skipped, self.context))
        yield from self.norm("token_embd_norm", f"{body}embeddings.LayerNorm")
        for index in range(self.layers):
            layer = self.layer(f"{body}encoder.layer.{index}")
            yield from ((f"blk.{index}.{name}", weight) for name, weight in layer)
        if self.labels:
            yield from self.linear("cls", self.classifier[0], width, width, bias=True)
            yield from self.linear("cls.output", self.classifier[1], len(self.labels), width, bias=True)
        # Heads that served only the model's training, and a constant that old checkpoints store.
        checkpoint.pass_over("cls.", "lm_head.", f"{body}pooler.", f"{body}embeddings.position_ids")

    def layer(self, prefix: str) -> Tensors:
        width, hidden = self.width, self.ffn_width
        for part in ("query", "key", "value"):
            yield from self.linear(
                f"attn_{part[0]}", f"{prefix}.attention.self.{part}", width, width, bias=True
            )
        yield from self.linear("attn_output", f"{prefix}.attention.output.dense", width, width, bias=True)
        yield from self.norm("attn_output_norm", f"{prefix}.attention.output.LayerNorm")
        yield from self.linear("ffn_up", f"{prefix}.intermediate.dense", hidden, width, bias=True)
        yield from self.linear("ffn_down", f"{prefix}.output.dense", width, hidden, bias=True)
        yield from self.norm("layer_output_norm", f"{prefix}.output.LayerNorm")

    def norm(self, name: str, source: str) -> Tensors:
        for part, older in [("weight", "gamma"), ("bias", "beta")]:
            stored = older if f"{source}.{older}" in self.checkpoint else part
            yield f"{name}.{part}", self.checkpoint.take(f"{source}.{stored}", self.width)


class Roberta(Bert):
    checkpoints = frozenset(
        {
            "RobertaModel",
            "RobertaForMaskedLM",
            "RobertaForSequenceClassification",
            "XLMRobertaModel",
            "XLMRobertaForMaskedLM",
            "XLMRobertaForSequenceClassification",
        }
    )
    body = "roberta."
    classifier = "classifier.dense", "classifier.out_proj"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.unused_positions = self.config.integer("pad_token_id", 1) + 1  # It counts on from there.
        if not 0 <= self.unused_positions < self.context:
            raise ModelFileError("config.json's pad_token_id leaves the model no positions")
