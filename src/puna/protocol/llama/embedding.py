"""`/embedding`"""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
from pydantic import AliasChoices, Field

from puna.api.embedding import Rows, normalized
from puna.errors import InputError
from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint
from puna.protocol.llama.failures import llama_error
from puna.protocol.llama.prompts import Prompts, listed, tokens_of
from puna.protocol.openai.embeddings import MOST_TEXTS
from puna.protocol.requests import Request

MOST_NUMBERS = 2**24  # In a reply that has a vector for every token.
AS_IT_IS, LARGEST, EUCLIDEAN = -1, 0, 2
SIXTEEN_BITS = 32760


class NativeEmbeddingRequest(Request):
    unsupported: ClassVar[Mapping[str, str]] = {
        "dimensions": "use /v1/embeddings",
        "image_data": "Puna reads only text",
    }

    content: Prompts = Field(validation_alias=AliasChoices("content", "input"))
    embd_normalize: int | None = Field(None, ge=AS_IT_IS, le=64)
    encoding_format: Literal["float"] = "float"


def respond(request: NativeEmbeddingRequest, served: Served, call: Call) -> Answer:
    if served.task == "rerank":
        raise InputError(f"{served.name} scores pairs of texts, so use /rerank")
    texts = [
        tokens_of(each, served, add_bos=True, add_eos=True, special=False)
        for each in listed(request.content, MOST_TEXTS)
    ]
    pooling, order = served.traits.pooling, request.embd_normalize
    if pooling == "none" and (count := sum(map(len, texts)) * served.traits.widths["states"]) > MOST_NUMBERS:
        raise InputError(f"the reply would have {count:,} numbers, and the limit is {MOST_NUMBERS:,}")
    if order is None:
        order = AS_IT_IS if pooling == "none" else EUCLIDEAN
    results = served.embedder(call.is_cancelled).embed(texts, pooling, normalize=False)
    return [
        {"index": index, "embedding": _scaled(np.atleast_2d(rows), order).tolist()}
        for index, rows in enumerate(results)
    ]


def _scaled(rows: Rows, order: int) -> Rows:
    if order == AS_IT_IS:
        return rows
    if order == EUCLIDEAN:
        return normalized(rows)
    lengths = np.linalg.norm(rows.astype(np.float64), order or np.inf, axis=-1, keepdims=True)
    return np.asarray(
        rows / np.maximum(lengths, 1e-30) * (SIXTEEN_BITS if order == LARGEST else 1), np.float32
    )


ENDPOINT = Endpoint(NativeEmbeddingRequest, respond, task="embedding", error=llama_error)
