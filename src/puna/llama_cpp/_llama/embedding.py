"""Texts to vectors."""

from typing import Any

from puna.llama_cpp._llama.loaded import Loaded
from puna.llama_cpp._llama.refusals import RefusedError, refusals
from puna.llama_cpp.llama_types import CreateEmbeddingResponse


class Embeds(Loaded):
    @refusals()
    def embed(
        self,
        input: str | list[str],
        normalize: bool = False,
        truncate: bool = True,
        return_count: bool = False,
    ) -> Any:
        """A list of floats for each text. A model that does not pool gives one for each token."""
        if not self.ctx.embeddings:
            raise RefusedError("the model must be created with embedding=True to embed")
        texts = [input] if isinstance(input, str) else list(input)
        if not all(isinstance(text, str) for text in texts):
            raise RefusedError("input must be a text or a list of texts")
        inputs = [self.tokenize(text.encode()) for text in texts]
        with self._evaluated.lock:
            rows = self.ctx.model.embed(
                inputs, pooling=self.ctx.pooling, normalize=normalize, truncate=truncate
            )
        vectors = [each.tolist() for each in rows]
        result = vectors[0] if isinstance(input, str) else vectors
        return (result, sum(min(len(each), self.n_ctx()) for each in inputs)) if return_count else result

    def create_embedding(self, input: str | list[str], model: str | None = None) -> CreateEmbeddingResponse:
        vectors, count = self.embed([input] if isinstance(input, str) else input, return_count=True)
        return {
            "object": "list",
            "data": [
                {"object": "embedding", "embedding": each, "index": at} for at, each in enumerate(vectors)
            ],
            "model": self.model_path if model is None else model,
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }
