"""Qwen3.5 with experts, beside which is one that all tokens share."""

from puna.models.architectures import qwen35
from puna.models.experts import gated_shared_expert, qwen_experts
from puna.models.network import Results
from puna.models.source import Source


def build(source: Source) -> Results:
    return qwen35.build(source, lambda layer, x: qwen_experts(layer, x) + gated_shared_expert(layer, x))
