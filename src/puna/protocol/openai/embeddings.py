"""`/v1/embeddings`"""

import base64
from typing import Literal

import numpy as np
from pydantic import Field

from puna.api.embedding import normalized
from puna.errors import InputError
from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint
from puna.protocol.openai.completions import Texts, listed
from puna.protocol.requests import Request

MOST_TEXTS = 2048


class EmbeddingRequest(Request):
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)


def respond(request: EmbeddingRequest, served: Served, call: Call) -> Answer:
    if request.input == []:
        raise InputError("input is an empty list")
    texts, width = listed(request.input), served.traits.widths["states"]
    if len(texts) > MOST_TEXTS:
        raise InputError(f"input has {len(texts)} texts, and the limit is {MOST_TEXTS}")
    if (request.dimensions or 0) > width:
        raise InputError(f"dimensions is {request.dimensions}, but the model's vectors have {width}")
    if served.task == "rerank":
        raise InputError(f"{served.name} scores pairs of texts, so use /rerank")
    embedder = served.embedder(call.is_cancelled)
    pooling = "mean" if served.traits.pooling == "none" else served.traits.pooling
    rows = normalized(np.asarray(embedder.embed(texts, pooling, normalize=False))[:, : request.dimensions])
    as_text = request.encoding_format == "base64"
    vectors = [base64.b64encode(row.tobytes()).decode() if as_text else row.tolist() for row in rows]
    return {
        "object": "list",
        "model": served.name,
        "data": [{"object": "embedding", "index": at, "embedding": each} for at, each in enumerate(vectors)],
        "usage": {"prompt_tokens": embedder.tokens_read, "total_tokens": embedder.tokens_read},
    }


ENDPOINT = Endpoint(EmbeddingRequest, respond, task="embedding")
