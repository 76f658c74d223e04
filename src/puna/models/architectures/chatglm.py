"""ChatGLM 3 and the first GLM-4: Llama with fused matrices, and RoPE on half of each head."""

from puna.models.architectures.llama import build

__all__ = ["build"]
