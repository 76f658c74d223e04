"""Each route under all of its paths."""

from puna.protocol.endpoint import Endpoint
from puna.protocol.llama import completion, embedding, infill, rerank, text

LLAMA_ENDPOINTS: dict[str, Endpoint] = {
    **dict.fromkeys(["/completion", "/completions"], completion.ENDPOINT),
    "/infill": infill.ENDPOINT,
    "/tokenize": text.TOKENIZE,
    "/detokenize": text.DETOKENIZE,
    "/apply-template": text.APPLY_TEMPLATE,
    **dict.fromkeys(["/embedding", "/embeddings"], embedding.ENDPOINT),
    **dict.fromkeys(["/rerank", "/reranking", "/v1/rerank", "/v1/reranking"], rerank.ENDPOINT),
}
